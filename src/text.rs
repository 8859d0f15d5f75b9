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

/// With nothing that steers a terminal or turns the reading order.
pub fn inert(text: &str) -> String {
    let steers = |c: char| {
        matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            || (c.is_control() && c != '\n' && c != '\t')
    };
    text.replace(steers, "?")
}

/// Foreign text that is worth showing at length, on one line.
pub fn line(text: &str) -> String {
    const LONGEST: usize = 600;
    let cut = text.chars().nth(LONGEST).map_or("", |_| "...");
    inert(&text.chars().take(LONGEST).chain(cut.chars()).collect::<String>())
        .replace(['\n', '\t'], " ")
}

/// Schedulers quote our URL when a call fails, and it may hold a secret.
pub fn without_secrets(text: &str) -> Cow<'_, str> {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(/volcano|/admit/binding|/admit/claim)/[\w-]{16,}|(//)[^/\s]+@|\?\w+=[^\s\x22]*")
    });
    SECRET.replace_all(text, "$1$2")
}

/// Such as `1 pod` or `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first `most` items, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item: AsRef<str>>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(most).map(|item| line(item.as_ref())).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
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
