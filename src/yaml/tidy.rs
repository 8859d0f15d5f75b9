//! Undoes what editors, terminals and chat windows do to a file. Line numbers stay as they were.

pub fn tidy(text: &str) -> String {
    let text = (crate::text::without_styles(text).replace("\r\n", "\n").replace('\r', "\n"))
        .replace(['\u{feff}', '\u{200b}', '\u{1a}'], "")
        .replace('\u{a0}', " ")
        .replace(['\u{201c}', '\u{201d}'], "\"")
        .replace(['\u{2018}', '\u{2019}'], "'");
    let lines = text.lines().map(|line| if is_pasted_debris(line) { "" } else { line.trim_end() });
    let mut lines: Vec<&str> = lines.collect();
    align_blocks(&mut lines);
    lines.into_iter().flat_map(|line| [line, "\n"]).collect()
}

/// YAML takes a literal block's indentation from its first line, but the first line of a pasted
/// table starts further right than the rest.
fn align_blocks(lines: &mut [&str]) {
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let mut next = 0;
    while let Some(opener) = lines.get(next) {
        next += 1;
        if !opener.trim_end_matches(['-', '+']).ends_with(": |") {
            continue;
        }
        let key = opener.len() - opener.trim_start_matches([' ', '-']).len();
        let inside = |line: &&&str| line.is_empty() || indent(line) > key;
        let end = next + lines[next..].iter().take_while(inside).count();
        let mut block = lines[next..end].iter_mut().filter(|line| !line.is_empty());
        if let Some(first) = block.next()
            && let Some(least) = block.map(|line| indent(line)).min()
        {
            *first = &first[indent(first).saturating_sub(least)..];
        }
        next = end;
    }
}

/// Tabs are legal inside pasted blocks, so they are expanded only when they are in the way.
pub fn read_tidied<T, E>(text: &str, read: impl Fn(&str) -> Result<T, E>) -> Result<T, E> {
    let text = tidy(text);
    read(&text).or_else(|error| match expand_indenting_tabs(&text) {
        Some(spaced) => read(&spaced),
        None => Err(error),
    })
}

/// `None` if no line is indented with a tab.
fn expand_indenting_tabs(text: &str) -> Option<String> {
    let expand = |line: &str| {
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        format!("{}{rest}\n", indent.replace('\t', "  "))
    };
    let spaced: String = text.lines().map(expand).collect();
    (spaced != text).then_some(spaced)
}

/// A code fence or a shell prompt, such as `$ cat x`, `root@host:~# cat x` or `PS C:\> type x`.
fn is_pasted_debris(line: &str) -> bool {
    let first_word = line.split(' ').next().unwrap_or_default();
    let user_at_host = first_word.contains('@')
        && !first_word.starts_with('#')
        && (first_word.ends_with(['$', '#', '%']) || line.contains("]$") || line.contains("]#"));
    line.starts_with("```") || matches!(first_word, "$" | "%" | "PS") || user_at_host
}
