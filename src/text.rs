//! Helpers for messages that repeat what a user wrote.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

const MAX_CHARS: usize = 64;

/// Foreign text made safe for an Event, a log line or a terminal: short, on one line, and with no
/// percent sign, which kube-scheduler takes for a format verb.
pub fn printable(text: &str) -> String {
    let safe = |c: char| if steers(c) || c == '%' { '?' } else { c };
    let mut shown: String = text.chars().take(MAX_CHARS).map(safe).collect();
    if text.chars().nth(MAX_CHARS).is_some() {
        shown.push_str("...");
    }
    shown
}

/// Whether the character steers a terminal, breaks the line or turns the reading order.
pub fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With no character that [`steers`], other than newlines and tabs.
pub fn inert(text: &str) -> String {
    text.replace(|c| steers(c) && c != '\n' && c != '\t', "?")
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

/// Such as `card 3` or `cards 0,1`.
pub fn numbered_cards(indices: impl IntoIterator<Item = u32>) -> String {
    let indices: Vec<String> = indices.into_iter().map(|index| index.to_string()).collect();
    format!("card{} {}", if indices.len() == 1 { "" } else { "s" }, indices.join(","))
}

pub fn quoted(text: &str) -> String {
    format!("`{}`", printable(text))
}

/// Says that `found` is no known `what`, and names the nearest one that is.
pub fn unknown<'a>(what: &str, found: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let hint = nearest(found, valid).map(|(_, name)| suggestion(name));
    format!("unknown {what} {}{}", quoted(found), hint.unwrap_or_default())
}

/// The end of a sentence, which names the nearest valid name. Empty if none is similar.
pub fn did_you_mean<'a>(found: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    similar(found, valid).map(suggestion).unwrap_or_default()
}

pub fn suggestion(name: &str) -> String {
    format!("; did you mean {}?", quoted(name))
}

pub fn similar<'a>(found: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    nearest(found, valid).filter(|&(likeness, _)| likeness >= 0.85).map(|(_, name)| name)
}

/// With its likeness, from 0 to 1.5.
fn nearest<'a>(found: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<(f64, &'a str)> {
    let typed = printable(found).to_lowercase();
    // One measure rewards a common start, and the other a similar length.
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::jaro_winkler(&typed, &name)
            + strsim::normalized_damerau_levenshtein(&typed, &name) / 2.0
    };
    let scored = valid.into_iter().map(|name| (likeness(name), name));
    scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)))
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
        assert_eq!(quoted("a\n%s\x1b[2J\u{202e}"), "`a??s?[2J?`");
        assert_eq!(printable(&"é".repeat(500)).chars().count(), MAX_CHARS + 3);
    }
}
