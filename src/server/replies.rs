//! The two replies that grow with the cluster, written straight into their buffers.

use serde_json::value::RawValue;

use crate::engine::NormalizedScore;
use crate::model::Refusal;

pub fn filter(
    names: &[&str],
    nodes: Option<&[&RawValue]>,
    refusals: &[Option<Refusal>],
    is_unresolvable: impl Fn(&str) -> bool,
) -> Vec<u8> {
    let mut passed = Vec::with_capacity(names.len() * 16);
    let (mut failed, mut unresolvable) = (Vec::new(), Vec::new());
    let mut texts = Texts::default();
    for (position, (name, refusal)) in names.iter().zip(refusals).enumerate() {
        match (refusal, nodes) {
            (None, None) => string(item(&mut passed), name),
            // Whole, not as stubs: the scheduler goes on to score the objects that we return.
            (None, Some(nodes)) => item(&mut passed).extend(nodes[position].get().as_bytes()),
            (Some(refusal), _) => {
                let is_resolvable = refusal.eviction_could_help && !is_unresolvable(name);
                let out = item(if is_resolvable { &mut failed } else { &mut unresolvable });
                string(out, name);
                out.push(b':');
                out.extend_from_slice(texts.of(refusal));
            }
        }
    }
    let (open, close): (&[u8], &[u8]) = match nodes {
        None => (br#"{"NodeNames":["#, b"]"),
        Some(_) => (br#"{"Nodes":{"items":["#, b"]}"),
    };
    let (first, second) = (br#","FailedNodes":{"#, br#"},"FailedAndUnresolvableNodes":{"#);
    [open, &passed, close, first, &failed, second, &unresolvable, b"}}"].concat()
}

pub fn priorities(names: &[&str], scores: &[NormalizedScore]) -> Vec<u8> {
    let mut out = Vec::with_capacity(names.len() * 40);
    out.push(b'[');
    for (position, (name, score)) in names.iter().zip(scores).enumerate() {
        out.extend_from_slice(if position == 0 { br#"{"Host":"# } else { br#",{"Host":"# });
        string(&mut out, name);
        out.extend_from_slice(br#","Score":"#);
        match score.points() {
            digit @ ..10 => out.push(b'0' + digit),
            _ => out.extend_from_slice(b"10"),
        }
        out.push(b'}');
    }
    out.push(b']');
    out
}

/// Thousands of nodes share a handful of refusals, so each is put into words once.
#[derive(Default)]
struct Texts<'a>(Vec<(&'a Refusal, Vec<u8>)>);

impl<'a> Texts<'a> {
    const KEPT: usize = 32;

    fn of(&mut self, refusal: &'a Refusal) -> &[u8] {
        let position =
            self.0.iter().position(|(known, _)| *known == refusal).unwrap_or_else(|| {
                let mut text = Vec::new();
                string(&mut text, &refusal.after_count());
                self.0.truncate(Self::KEPT - 1);
                self.0.push((refusal, text));
                self.0.len() - 1
            });
        &self.0[position].1
    }
}

/// Starts another item of a comma list.
fn item(out: &mut Vec<u8>) -> &mut Vec<u8> {
    if !out.is_empty() {
        out.push(b',');
    }
    out
}

fn string(out: &mut Vec<u8>, text: &str) {
    // No early exit, so that the check compiles to a few vector instructions.
    if text
        .bytes()
        .fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'))
    {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        // Writing a string into memory cannot fail.
        let _ = serde_json::to_writer(out, text);
    }
}
