use serde_json::json;

use super::*;

#[test]
fn mistakes_are_named_with_their_place() {
    let groups =
        |groups: &str| format!("levels: [{{name: spine}}, {{name: rack}}]\ngroups:\n{groups}");
    for (text, expected) in [
        ("level: []".into(), "line 1, column 1: unknown key `level`; did you mean `levels`?"),
        (
            groups("- {name: a, level: rak}"),
            "line 3, column 20: unknown level `rak`; did you mean `rack`?",
        ),
        (groups("- {name: a, level: rack, parent: s}"), "line 3, column 34: unknown parent `s`"),
        (
            groups("- {name: a, level: rack, parent: b}\n- {name: b, level: spine, parent: a}"),
            "line 4, column 35: the parents form a cycle: a -> b -> a",
        ),
        (
            groups("- {name: a, level: rack}\n- {name: b, level: spine, parent: a}"),
            "line 4, column 35: the parent `a` must be of a wider level",
        ),
        (
            groups(
                "- {name: a, level: rack, nodes: ['n[1-3]']}\n- {name: b, level: rack, nodes: [n3]}",
            ),
            "line 4, column 34: node n3 is in two groups of the level rack: `a` and `b`",
        ),
        (
            groups("- {name: a, level: rack, nodes: ['n[0-999]x[0-999]']}"),
            "line 3, column 34: `n[0-999]x[0-999]` takes the file past the limit",
        ),
        (
            groups("- {name: a, level: rack, nodes: ['n[0-18446744073709551615]']}"),
            "past the limit",
        ),
        (
            "machines:\n- {nodes: [a], profile: dgx1-v100}".into(),
            "line 2, column 25: unknown profile `dgx1-v100`; did you mean `dgx-1-v100`?",
        ),
        (
            "machines:\n- {nodes: ['a[2-1]']}".into(),
            "line 2, column 12: `a[2-1]` is not a node name",
        ),
        ("machines:\n- {profile: nvswitch}".into(), "line 2, column 3: a machine needs nodes"),
        (
            "machines:\n- nodes: a\n  matrix: |\n      GPU0 GPU1\n    GPU0 X NV1\n    GPU1 NV2 X"
                .into(),
            "line 6, column 5: matrix: card 1: its link to card 0 is `NV2`, but that card's row says NV1",
        ),
        (
            "down: [{nodes: [a], links: [[1, 1]]}]".into(),
            "line 1, column 8: an entry of down needs",
        ),
        (
            "profiles:\n- {name: a, links: [{link: HCSS}]}".into(),
            "line 2, column 28: unknown link `HCSS`; did you mean `HCCS`?",
        ),
        ("profiles:\n- {name: a, rules: [{allow: [{sizes: [0]}]}]}".into(), "`0` is not a size"),
        (
            "profiles:\n- {name: a, rules: [{allow: [{sizes: [2], within: 0}]}]}".into(),
            "a group has 1 to 128 cards",
        ),
        ("profiles: [{name: a}, {name: A}]".to_owned(), "a unique name"),
    ] {
        let error = Topology::parse(&text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn hostlists_honour_padding_and_several_ranges() {
    let names = Hostlists::default().expand("r[1-2]-GPU[09-10,100], spare").unwrap();
    assert_eq!(
        names,
        ["r1-gpu09", "r1-gpu10", "r1-gpu100", "r2-gpu09", "r2-gpu10", "r2-gpu100", "spare"]
    );
    for text in ["gpu-[1", "gpu-[2-1]", "gpu-[a]", "a_b"] {
        assert!(Hostlists::default().expand(text).is_err(), "{text}");
    }
}

#[test]
fn matrices_are_read_as_each_tool_prints_them_and_people_paste_them() {
    let (known, unknown) = (json!([0, 1]), json!([null, null]));
    for (text, link, numa) in [
        (
            "\t\x1b[4mGPU0\tGPU1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\nGPU0\t X \tNV12\t0-7,16-23\t0\t\tN/A\nGPU1\tNV12\t X \t8-15\t1\t\tN/A",
            "NV12",
            &known,
        ),
        (
            "$ nvidia-smi topo -m\r\n  GPU0 GPU1 mlx5_0 CPU Affinity\r\n  GPU0 X SOC PHB 0\r\n\r\n  GPU1 SOC X SOC 1\r\n  mlx5_0 PHB SOC X\r\nLegend:\r\n X = Self\r\n SYS = Connection between\r\nNUMA nodes",
            "SOC",
            &unknown,
        ),
        (
            "GPU0 GPU1 NIC0 CPU Affinity NUMA Affinity GPU NUMA ID\nGPU0\tX\tPIX\tSYS\t\t\t\tN/A\nGPU1\tPIX\tX\tSYS\t0-7\t0-1\tN/A\nNIC0 SYS SYS X\nNIC Legend:\nNIC0: mlx5_0",
            "PIX",
            &unknown,
        ),
        (
            "GPU0 GPU1NIC8NIC9CPU Affinity NUMA Affinity\nGPU0 X NODEPXB SYS 0-7 0\nGPU1 NODE X SYSPXB8-15 1",
            "NODE",
            &known,
        ),
        (
            "[4mGPU0 GPU1 NIC0\nNIC1 CPU Affinity NUMA Affinity[0m\nGPU0 X\nnv2 PIX SYS 0-7\n0\nGPU1 NV2 X SYS\nPIX 8-15, 24-31 1",
            "NV2",
            &known,
        ),
        (
            "NPU3 NPU5 CPU Affinity\nNPU3 X HCCS_SW 144-167\nNPU5 HCCS_SW X 96-119",
            "HCCS_SW",
            &unknown,
        ),
        (
            "Phy-ID0 Phy-ID1\nPhy-ID0 X SIO\nPhy-ID1 SIO X\n\nLegend:\nNA = Unknown relationship.",
            "SIO",
            &unknown,
        ),
        (
            "Attached GPUs : 2\nDevice link type matrix\nGPU0 GPU1 Node Affinity CPU Affinity\nGPU0 X MX2 0 0-31\nGPU1 MX2 X 1 32-63",
            "MX2",
            &known,
        ),
        (
            "GPU0 GPU1 CPU Affinity NUMA Affinity GPU NUMA ID\nGPU0 X NV18 0-71\t\t2\nGPU1 NV18 X 72-143\t\t10",
            "NV18",
            &unknown,
        ),
        (
            "GPU0 GPU1 CPU Affinity NUMA Affinity\nGPU0 X PHB 0-15,32-\n47 0\nGPU1 PHB X 16-31 1",
            "PHB",
            &known,
        ),
        ("GPU0 GPU1\nGPU0 X ETH\nGPU1 ETH X", "ETH", &unknown),
    ] {
        let read = json!(Matrix::parse(text).unwrap_or_else(|error| panic!("{error} in {text}")));
        assert_eq!(
            (&read["cards"], &read["links"], &read["numa"]),
            (&json!(2), &json!([{"a": 0, "b": 1, "type": link}]), numa),
            "{text}"
        );
    }
    assert_eq!(
        json!(Matrix::parse("GPU0 Node Affinity CPU Affinity\nGPU0 X 1 0-31").unwrap())["numa"],
        json!([1])
    );
}

#[test]
fn a_damaged_matrix_is_refused_not_guessed_at() {
    for (text, expected) in [
        ("GPU0 X NV1\nGPU1 NV1 X", "line 1, column 1: found no header"),
        ("GPU0 CPU Affinity\nGPU0 X NV4 0-15", "more links than the header has cards"),
        ("GPU0 GPU1\nGPU0 X NV1", "the row of card 1 is missing"),
        ("GPU0 GPU1\nGPU0 X\nGPU1 NV1 X", "line 2, column 1: card 0: the row has 1 of its 2 links"),
        ("GPU0 GPU1\nGPU0 X NVL\nGPU1 NVL X", "`NVL` is not a kind of link"),
        ("GPU0 GPU1\nGPU0 X NV0\nGPU1 NV0 X", "unknown link `NV0`"),
        ("GPU0 GPU1\nGPU0 NV1 X\nGPU1 X NV1", "X belongs in its own column"),
        ("GPU0\nGPU0 X\nGPU0\nGPU0 X", "1 card, but the table has more rows"),
    ] {
        let error = Matrix::parse(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
