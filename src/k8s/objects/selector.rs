use std::collections::BTreeSet;
use std::str::FromStr;

use kube::core::{Expression, Selector, SelectorExt};

use super::{Node, Object};
use crate::text::{comma_list, quoted};

/// A label selector in kubectl's syntax. The empty one matches everything.
#[derive(Clone, Debug, Default)]
pub struct LabelSelector(Selector);

impl LabelSelector {
    pub fn matches(&self, node: &Node) -> bool {
        self.0.matches(node.labels())
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let invalid = |term| {
            format!(
                "{} is not key=value, key!=value, key, !key, key in (a,b) or key notin (a,b)",
                quoted(term)
            )
        };
        (terms.map(str::trim).filter(|term| !term.is_empty()))
            .map(|term| expression(term).ok_or_else(|| invalid(term)))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

fn expression(term: &str) -> Option<Expression> {
    let word = |text: &str| {
        let legal = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        text.trim().chars().all(legal).then(|| text.trim().to_owned())
    };
    let key = |text: &str| word(text).filter(|key| !key.is_empty());
    if let Some((head, list)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = comma_list(list).map(word).collect::<Option<BTreeSet<_>>>()?;
        return match head.trim_end().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, value)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, word(value)?)
    } else if let Some((name, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(key(name)?, word(value)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_kubectl() {
        let node: Node =
            serde_json::from_str(r#"{"metadata":{"labels":{"pool":"a","gpu":"on"}}}"#).unwrap();
        let matches =
            |text: &str| text.parse::<LabelSelector>().map(|selector| selector.matches(&node));
        for text in
            ["", "pool=a", "pool == a, gpu", "pool in (a, b),!old", "pool!=b", "zone notin (x)"]
        {
            assert_eq!(matches(text), Ok(true), "{text}");
        }
        for text in ["pool=b", "pool=a,!gpu", "pool notin (a,b)", "zone"] {
            assert_eq!(matches(text), Ok(false), "{text}");
        }
        for text in ["=a", "pool in (a", "pool: a", "pool within (a)"] {
            assert!(matches(text).is_err(), "{text}");
        }
    }
}
