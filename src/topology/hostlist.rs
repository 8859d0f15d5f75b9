//! Node names with ranges, as Slurm writes them: `gpu-[01-08,12],spare-1`.

use serde_saphyr::Spanned;

use crate::model::NodeName;
use crate::text::quoted;
use crate::yaml::{Error, Texts};

type LineAndColumn = (u64, u64);

const MAX_NAME_LENGTH: usize = 253;

/// Expands the hostlists of one file, within one limit for them all.
pub struct Hostlists {
    names_left: usize,
}

impl Default for Hostlists {
    fn default() -> Self {
        Self { names_left: Self::MAX_NAMES }
    }
}

impl Hostlists {
    const MAX_NAMES: usize = 100_000;

    /// Each name with the line and column of its list.
    pub fn read(
        &mut self,
        lists: Option<&Spanned<Texts>>,
    ) -> Result<Vec<(NodeName, LineAndColumn)>, Error> {
        let mut names = Vec::new();
        for (text, place) in lists.into_iter().flat_map(Texts::items) {
            let expanded =
                self.expand(text).map_err(|message| Error { place: Some(place), message })?;
            names.extend(expanded.into_iter().map(|name| (name.into(), place)));
        }
        Ok(names)
    }

    pub fn expand(&mut self, text: &str) -> Result<Vec<String>, String> {
        let mut in_brackets = false;
        let items = text.split(|c: char| {
            in_brackets = (in_brackets || c == '[') && c != ']';
            !in_brackets && (c == ',' || c.is_whitespace())
        });
        let mut names = Vec::new();
        for item in items.filter(|item| !item.is_empty()) {
            let malformed =
                || format!("{} is not a node name or a range like gpu-[01-08,12]", quoted(item));
            let parts = parts(item).ok_or_else(malformed)?;
            let count = parts.iter().fold(1, |count: u64, part| count.saturating_mul(part.count()));
            self.names_left = (usize::try_from(count).ok())
                .and_then(|count| self.names_left.checked_sub(count))
                .ok_or_else(|| {
                    format!(
                        "{} takes the file past the limit of {} node names",
                        quoted(item),
                        Self::MAX_NAMES
                    )
                })?;
            names.extend(
                parts.iter().fold(vec![String::new()], |heads, part| part.appended_to(&heads)),
            );
        }
        Ok(names)
    }
}

enum Part {
    Text(String),
    /// The first number, the last, and the width to which they are padded.
    Numbers(Vec<(u64, u64, usize)>),
}

fn parts(item: &str) -> Option<Vec<Part>> {
    let range = |range: &str| {
        let (first, last) = range.split_once(['-', '\u{2013}']).unwrap_or((range, range));
        let (from, to) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (from <= to).then_some((from, to, first.trim().len()))
    };
    let literal = |text: &str| {
        let legal = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        text.chars().all(legal).then(|| Part::Text(text.to_lowercase()))
    };
    let mut pieces = item.split('[');
    let mut parts = vec![literal(pieces.next()?)?];
    for piece in pieces {
        let (ranges, rest) = piece.split_once(']')?;
        parts.extend([
            Part::Numbers(ranges.split(',').map(range).collect::<Option<_>>()?),
            literal(rest)?,
        ]);
    }
    (parts.iter().map(Part::longest).sum::<usize>() <= MAX_NAME_LENGTH).then_some(parts)
}

impl Part {
    fn count(&self) -> u64 {
        match self {
            Self::Text(_) => 1,
            Self::Numbers(ranges) => ranges.iter().fold(0, |count: u64, (from, to, _)| {
                count.saturating_add(to - from).saturating_add(1)
            }),
        }
    }

    fn longest(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Numbers(ranges) => ranges
                .iter()
                .map(|(_, to, width)| to.to_string().len().max(*width))
                .fold(0, usize::max),
        }
    }

    fn appended_to(&self, heads: &[String]) -> Vec<String> {
        let tails: Vec<String> = match self {
            Self::Text(text) => vec![text.clone()],
            Self::Numbers(ranges) => (ranges.iter())
                .flat_map(|&(from, to, width)| {
                    (from..=to).map(move |number| format!("{number:0width$}"))
                })
                .collect(),
        };
        heads
            .iter()
            .flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")))
            .collect()
    }
}
