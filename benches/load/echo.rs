//! The least that an extender can do: parse the node names, and send them back.

use axum::routing::post;
use axum::serve::ListenerExt;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Names<'a> {
    #[serde(borrow)]
    node_names: Vec<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Priority<'a> {
    host: &'a str,
    score: u8,
}

pub async fn serve(address: &str) {
    let filter = async |body: String| {
        serde_json::to_vec(&serde_json::from_str::<Names>(&body).unwrap()).unwrap()
    };
    let prioritize = async |body: String| {
        let names = serde_json::from_str::<Names>(&body).unwrap().node_names;
        serde_json::to_vec(
            &names.iter().map(|&host| Priority { host, score: 0 }).collect::<Vec<_>>(),
        )
        .unwrap()
    };
    let routes =
        axum::Router::new().route("/filter", post(filter)).route("/prioritize", post(prioritize));
    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), routes).await.unwrap();
}
