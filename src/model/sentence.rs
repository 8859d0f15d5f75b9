//! The wording of a reason, which must read right about one node and after a number of nodes.

use std::fmt;

use crate::text::{counted, inert};

/// All but the last stand for a sentence whose subject is a node.
pub enum Sentence {
    Has(String),
    Is(String),
    DoesNot(String),
    /// A whole sentence, which is mostly about the pod.
    Whole(String),
}

impl Sentence {
    /// For a scheduler, which puts a number before it: `8 node(s) have too few free cards`.
    pub fn after_count(&self) -> String {
        match self {
            Self::Whole(_) => format!("node(s) cannot take the pod because {self}"),
            _ => self.with_subject("node(s)", true),
        }
    }

    /// Such as `1 node has too few free cards`.
    pub fn about(&self, nodes: usize) -> String {
        self.with_subject(&counted(nodes, "node"), nodes != 1)
    }

    fn with_subject(&self, subject: &str, is_plural: bool) -> String {
        let (verbs, rest) = match self {
            Self::Has(rest) => (["has", "have"], rest),
            Self::Is(rest) => (["is", "are"], rest),
            Self::DoesNot(rest) => (["does not", "do not"], rest),
            Self::Whole(text) => return inert(text),
        };
        inert(&format!("{subject} {} {rest}", verbs[usize::from(is_plural)]))
    }
}

impl fmt::Display for Sentence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_subject("the node", false))
    }
}
