//! The two kinds of pattern that pick out machines.

use crate::text::quoted;

/// Whether `text` matches `pattern`, in any letter case. `*` stands for any run of characters.
pub fn glob(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.to_lowercase(), text.to_lowercase());
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

/// Node names such as `gpu-[01-08,12]`. It is matched, never expanded, so a range may be any size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hostlist(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    /// The first number, the last, and the width to which they are padded.
    Numbers(Vec<(u64, u64, usize)>),
}

impl Hostlist {
    const MAX_BRACKETS: usize = 4;

    pub fn parse(text: &str) -> Result<Self, String> {
        let range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (from, to) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (from <= to).then_some((from, to, first.trim().len()))
        };
        let literal = |text: &str| {
            let legal = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
            text.chars().all(legal).then(|| Part::Text(text.to_lowercase()))
        };
        let parse = || {
            let mut pieces = text.trim().split('[');
            let mut parts = vec![literal(pieces.next()?)?];
            for piece in pieces {
                let (ranges, rest) = piece.split_once(']')?;
                parts.extend([
                    Part::Numbers(ranges.split(',').map(range).collect::<Option<_>>()?),
                    literal(rest)?,
                ]);
            }
            (parts.len() <= 2 * Self::MAX_BRACKETS + 1).then_some(Self(parts))
        };
        parse().ok_or_else(|| {
            format!(
                "{} is not a node name with up to {} ranges, like gpu-[01-08,12]",
                quoted(text),
                Self::MAX_BRACKETS
            )
        })
    }

    pub fn contains(&self, name: &str) -> bool {
        matches(&self.0, name)
    }
}

fn matches(parts: &[Part], name: &str) -> bool {
    match parts.split_first() {
        None => name.is_empty(),
        Some((Part::Text(text), rest)) => {
            name.strip_prefix(text).is_some_and(|name| matches(rest, name))
        }
        Some((Part::Numbers(ranges), rest)) => {
            let digits = name.bytes().take(19).take_while(u8::is_ascii_digit).count();
            (1..=digits).map(|length| name.split_at(length)).any(|(written, name)| {
                let number: u64 = written.parse().unwrap_or_default();
                let in_range = |&(from, to, width): &(u64, u64, usize)| {
                    (from..=to).contains(&number) && format!("{number:0width$}") == written
                };
                ranges.iter().any(in_range) && matches(rest, name)
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostlists_honour_padding_and_several_ranges() {
        let list = Hostlist::parse("r[1-2]-GPU[08-10,100]").unwrap();
        let names = ["r1-gpu08", "r2-gpu100", "r1-gpu8", "r3-gpu09", "r1-gpu11", "r1-gpu08x"];
        assert_eq!(names.map(|name| list.contains(name)), [true, true, false, false, false, false]);
        for text in ["gpu-[1", "gpu-[2-1]", "gpu-[a]", "a b"] {
            assert!(Hostlist::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn globs_match_whole_texts() {
        let patterns = ["a100-sxm4", "*sxm*", "A*-*4", "sxm", "*sxm", "a100-sxm4*4"];
        assert_eq!(
            patterns.map(|pattern| glob(pattern, "A100-SXM4")),
            [true, true, true, false, false, false]
        );
    }
}
