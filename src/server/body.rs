//! Reading request bodies, within limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};

pub const MIB: usize = 1 << 20;

const MAX_NODES: usize = 100_000;
const READ_WITHIN: Duration = Duration::from_secs(30);

/// A request that we cannot make sense of.
#[derive(Debug)]
pub struct BadRequest(StatusCode, String);

impl BadRequest {
    pub fn new(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub fn unavailable(message: String) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl IntoResponse for BadRequest {
    fn into_response(self) -> Response {
        // Schedulers drop the body of a failed call, so the log is where the cause can be found.
        tracing::warn!(cause = ?self.1, "bad request");
        (self.0, axum::Json(serde_json::json!({"Error": self.1}))).into_response()
    }
}

/// Reads into one buffer of the announced size, so that a large body is never held twice.
pub async fn read(mut body: Body, limit: usize) -> Result<Vec<u8>, BadRequest> {
    let too_large = || {
        BadRequest(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body exceeds the limit of {} MiB", limit / MIB),
        )
    };
    let announced = usize::try_from(body.size_hint().lower()).ok().filter(|&size| size <= limit);
    let mut bytes = Vec::with_capacity(announced.ok_or_else(too_large)?);
    let collect = async {
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| BadRequest::new(format!("the body broke off: {error}")))?;
            let data = frame.data_ref().map_or(&[][..], |data| data);
            if bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            bytes.extend_from_slice(data);
        }
        Ok(())
    };
    let too_slow =
        |_| BadRequest(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into());
    tokio::time::timeout(READ_WITHIN, collect).await.map_err(too_slow)??;
    Ok(bytes)
}

/// Reads the body and lets `answer` work on it, where that cannot hold up the watches and the binds.
pub async fn answer(
    body: Body,
    limit: usize,
    answer: impl FnOnce(&[u8]) -> Result<Vec<u8>, BadRequest>,
) -> Result<Response, BadRequest> {
    let bytes = read(body, limit).await?;
    let reply = crate::tasks::blocking(|| answer(&bytes))?;
    Ok(([(CONTENT_TYPE, "application/json")], reply).into_response())
}

pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, BadRequest> {
    // One pass over the whole is much faster than the parser's check of each string.
    let text = std::str::from_utf8(bytes).map_err(|_| BadRequest::new("the body is not UTF-8"))?;
    crate::k8s::objects::json(text).map_err(|why| BadRequest::new(format!("malformed body: {why}")))
}

/// A list of nodes, refused as soon as it grows too long.
pub struct Nodes<T>(pub Vec<T>);

impl<T> Default for Nodes<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Nodes<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Nodes<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of nodes")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MAX_NODES {
                return Err(Error::custom(format!("more than {MAX_NODES} nodes")));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}
