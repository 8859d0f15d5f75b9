//! Helpers for messages that repeat what a user wrote.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

const MAX_CHARS: usize = 64;

/// Foreign text made safe for an Event, a log line or a terminal: short, on one line, and with no
/// percent sign, which kube-scheduler takes for a format verb.
pub fn printable(text: &str) -> String {
    let safe = |c: char| if c.is_control() || c == '%' { '?' } else { c };
    let mut shown: String = text.chars().take(MAX_CHARS).map(safe).collect();
    if text.chars().nth(MAX_CHARS).is_some() {
        shown.push_str("...");
    }
    shown
}

pub fn quoted(text: &str) -> String {
    format!("`{}`", printable(text))
}

/// Says that `found` is no known `what`, and names the nearest one that is.
pub fn unknown<'a>(what: &str, found: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let typed = printable(found).to_lowercase();
    // One measure rewards a common start, and the other a similar length.
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::jaro_winkler(&typed, &name)
            + strsim::normalized_damerau_levenshtein(&typed, &name) / 2.0
    };
    let nearest = valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let hint = nearest.map(|name| format!("; did you mean {}?", quoted(name)));
    format!("unknown {what} {}{}", quoted(found), hint.unwrap_or_default())
}

/// The trimmed, non-empty items of a comma list.
pub fn comma_list(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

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

/// Without the colours and underlines of a terminal, also where pasting has lost the escape.
pub fn without_styles(text: &str) -> Cow<'_, str> {
    static STYLE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\x1b\[[0-9;]*m|(\^\[|\\e|\x{fffd})?\[[04]m"));
    STYLE.replace_all(text, "")
}

#[allow(clippy::expect_used, reason = "only literals reach it, and tests use each of them")]
pub fn pattern(literal: &'static str) -> Regex {
    Regex::new(literal).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_whole_texts() {
        let patterns = ["a100-sxm4", "*sxm*", "A*-*4", "sxm", "*sxm", "a100-sxm4*4"];
        assert_eq!(
            patterns.map(|pattern| glob(pattern, "A100-SXM4")),
            [true, true, true, false, false, false]
        );
    }

    #[test]
    fn foreign_text_stays_short_and_inert() {
        assert_eq!(quoted("a\n%s\x1b[2J"), "`a??s?[2J`");
        assert_eq!(printable(&"é".repeat(500)).chars().count(), MAX_CHARS + 3);
    }
}
