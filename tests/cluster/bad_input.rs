//! Junk gets a clear answer and harms nothing else.

use axum::http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

#[tokio::test]
async fn malformed_and_oversized_bodies_are_refused() {
    let bed = testbed!([node("oak", 1, 20_000)]);
    let deep = format!(r#"{{"Pod":{}"#, r#"{"spec":"#.repeat(100_000));
    let no_uid = json!({"Pod": pod("ant", whole(1)), "NodeNames": ["oak"]}).to_string();
    let crowd = json!({"Pod": {}, "NodeNames": vec![""; 100_001]}).to_string();
    for verb in ["filter", "prioritize", "bind"] {
        for body in [
            "",
            "{",
            "null",
            "[]",
            "{}",
            r#"{"Pod":{}}"#,
            r#"{"Pod":7,"NodeNames":[]}"#,
            &deep,
            &crowd,
            &no_uid,
        ] {
            let (status, text) = http(
                Request::post(format!("{}/{verb}", bed.extender.url))
                    .body(body.to_owned().into())
                    .unwrap(),
            )
            .await;
            assert!(
                status == 400 && text.starts_with(r#"{"Error":"#),
                "{verb} {body:.40}: {status} {text}"
            );
        }
        // The announced size is enough: the body is never sent.
        let mut stream =
            tokio::net::TcpStream::connect(&bed.extender.url["http://".len()..]).await.unwrap();
        stream
            .write_all(
                format!("POST /{verb} HTTP/1.1\r\nhost: x\r\ncontent-length: 9000000000\r\n\r\n")
                    .as_bytes(),
            )
            .await
            .unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
    bed.place(pod("ant", whole(1)), "oak").await;
    bed.finish().await;
}

#[tokio::test]
async fn junk_on_one_node_or_pod_stays_there() {
    let junk = node("elm", 1, 1).annotated(REGISTER, "[{\"id\":");
    let bed =
        testbed!([node("oak", 1, 20_000).annotated("hami.io/node-nvidia-score", "junk"), junk]);
    let ant = bed.create(pod("ant", whole(1))).await;
    let unresolvable =
        |reason: &str| Verdict::Unresolvable(format!("{reason} (eviction cannot help)"));
    let expected = [
        Verdict::Fits,
        unresolvable("node(s) have a card inventory that is unreadable"),
        unresolvable("node(s) are unknown to toposched"),
    ];
    assert_eq!(bed.extender.filter(&ant, &["oak", "elm", "\"\n\u{e9}"]).await, expected);
    bed.api.expect_event("elm", "UnreadableInventory").await;
    bed.api.expect_event("oak", "links follow NUMA ids").await;

    for (key, value, reason) in [
        ("toposched.io/links", "requird", "did you mean `required`?"),
        ("toposched.io/policy", "%s\n", "unknown policy `?s`"),
        ("hami.io/device-scoring-weights", "slot=1", "write it like"),
    ] {
        bed.extender
            .expect_refusal(
                &bed.create(pod("junk", whole(1)).annotated(key, value)).await,
                "oak",
                reason,
            )
            .await;
        bed.delete("junk").await;
    }
    for (field, value) in [("uid", "another"), ("name", "../../nodes/oak"), ("name", "missing")] {
        let mut forged = ant.clone();
        forged["metadata"][field] = json!(value);
        assert_eq!(bed.extender.bind(&forged, "oak").await, Err("no such pod".into()));
    }
    assert!(bed.extender.bind(&ant, "nowhere").await.unwrap_err().contains("unknown"));
    bed.extender.bind(&ant, "oak").await.unwrap();
    bed.finish().await;
}
