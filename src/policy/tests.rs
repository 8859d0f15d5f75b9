use super::*;
use crate::model::FaultScope;

fn policy(text: &str, name: &str) -> Policy {
    Policy::clone(Policies::parse(text).unwrap().get(Some(name)).unwrap())
}

fn error(text: &str) -> String {
    Policies::parse(text).unwrap_err().to_string()
}

#[test]
fn what_is_left_out_comes_from_the_default() {
    let default = policy("", "default");
    let edited = policy("weights: {spread: 7}", "default");
    assert_eq!(edited.weights, Weights { spread: 7, ..default.weights });
    assert_eq!(policy("# nothing yet\n", "default"), default);
    assert_eq!(policy("weights:\npolicies:\n", "default"), default);
}

#[test]
fn variants_start_from_the_top_level() {
    let text = "weights: {health: 3}\npolicies:\n  Inference: {weights: {links: 0}}\n  spread: {weights: {spread: 99}}";
    let inference = policy(text, "inference").weights;
    assert_eq!((inference.health, inference.links), (3, 0));
    let spread = policy(text, "spread");
    assert_eq!(
        (spread.weights.health, spread.weights.spread, spread.cards),
        (3, 99, Packing::Spread)
    );
}

#[test]
fn a_code_wins_over_its_level() {
    let rules = policy(
        "faults: {levels: {subHealth: isolate}, codes: {80e01801: ignore, 007: avoid}}",
        "default",
    )
    .faults;
    let action =
        |code: &str| rules.action(&Fault::new(code, FaultLevel::SubHealth, FaultScope::Node));
    assert_eq!(
        [action("80E01801"), action("007"), action("1")],
        [Action::Ignore, Action::Avoid, Action::Isolate]
    );
}

#[test]
fn mistakes_get_their_place_and_the_nearest_name() {
    for (text, expected) in [
        ("weights:\n  lniks: 3", "line 2, column 3: unknown key `lniks`; did you mean `links`?"),
        ("wieghts: {}", "line 1, column 1: unknown key `wieghts`; did you mean `weights`?"),
        ("\ncards: sprad", "line 2, column 8: unknown value `sprad`; did you mean `spread`?"),
        (
            "weights:\n  links: 101",
            "line 2, column 10: a weight is a whole number from 0 to 100, not `101`",
        ),
        (
            "weights: {links: -1}",
            "line 1, column 18: a weight is a whole number from 0 to 100, not `-1`",
        ),
        ("version: 2", "line 1, column 10: unknown version `2`; this release reads version 1"),
    ] {
        assert_eq!(error(text), expected);
    }
    assert!(error("weights: {links: 1, Links: 2}").contains("links"));
    assert!(error("policies: {a: {}, A: {}}").contains("defined twice"));
    assert!(error(&"#".repeat(2 << 20)).contains("limit of 1 MiB"));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean =
        Policies::parse("weights:\n  links: 3\nfaults:\n  levels:\n    subHealth: ignore\n")
            .unwrap();
    for text in [
        "\u{feff}weights:\r\n  links: 3\r\n\r\nfaults:\r\n  levels:\r\n    subHealth: ignore\r\n",
        "weights:\n\tlinks:\t3\nfaults:\n\tlevels:\n\t\tsubHealth: ignore",
        "Weights:\n  LINKS: \"3\"\nfaults:\n  levels:\n    sub-health: Ignore\n",
        "ops@jump:~$ cat p.yaml\nweights: {links: 3.0}\nfaults: {levels: {subHealth: ignore}}\n$ ",
        "```yaml\nweights:\n\u{a0}\u{a0}links: 3\nfaults: {levels: {subHealth: \u{201c}ignore\u{201d}}}\n```",
    ] {
        assert_eq!(Policies::parse(text).as_ref(), Ok(&clean), "{text:?}");
    }
}

#[test]
fn an_unknown_policy_names_the_nearest() {
    let refusal = Policies::default().get(Some("binpak")).unwrap_err();
    assert!(refusal.to_string().contains("unknown policy `binpak`; did you mean `binpack`?"));
}
