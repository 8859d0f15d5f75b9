use super::{CardType, Grant, Reason, Refusal};

/// MiB and cores, summed over cards.
pub type Amounts = [u64; 2];

pub fn amounts_of<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> Amounts {
    grants.into_iter().fold([0; 2], |[memory, cores], Grant { share, .. }| {
        [memory + u64::from(share.memory), cores + u64::from(share.cores)]
    })
}

/// How much a namespace may have of one kind of card, or may still take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub kind: CardType,
    /// The most for no limit.
    pub amounts: Amounts,
}

impl Allowance {
    /// A limit that is used up also stops a pod that names no amount, since that could take any.
    pub fn check(allowances: &[Self], kind: &CardType, needed: Amounts) -> Result<(), Refusal> {
        let left = allowances
            .iter()
            .filter(|allowance| allowance.kind == *kind)
            .map(|allowance| allowance.amounts);
        let short = left
            .flat_map(|left| needed.into_iter().zip(left).zip(["MiB of card memory", "cores"]))
            .find(|((needed, left), _)| needed.max(&1) > left);
        short.map_or(Ok(()), |((needed, left), unit)| {
            Err(Reason::Quota { needed, left, unit }.unresolvable())
        })
    }
}
