//! The calls of the kubelet's device plugin API, v1beta1, with only the fields that we use.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Streaming};
use tonic_prost::ProstCodec;

#[derive(Clone, Message)]
pub struct RegisterRequest {
    #[prost(string, tag = "2")]
    pub endpoint: String,
    #[prost(string, tag = "3")]
    pub resource: String,
}

#[derive(Message)]
pub struct ListAndWatchResponse {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Device>,
}

#[derive(Message)]
pub struct Device {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub health: String,
}

/// Each call and each reply is a list of containers. The kubelet sends one at a time.
#[derive(Message)]
#[prost(skip_debug)]
struct Containers<T: Message + Default> {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<T>,
}

#[derive(Message)]
struct PreferredAllocationRequest {
    #[prost(string, repeated, tag = "1")]
    available: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    must_include: Vec<String>,
    #[prost(int32, tag = "3")]
    size: i32,
}

#[derive(Message)]
struct DeviceIds {
    #[prost(string, repeated, tag = "1")]
    ids: Vec<String>,
}

#[derive(Message)]
struct AllocateResponse {
    #[prost(map = "string, string", tag = "1")]
    variables: HashMap<String, String>,
}

/// Listens at once, and passes on each registration.
pub fn serve_registration(
    socket: &Path,
    registered: mpsc::UnboundedSender<RegisterRequest>,
) -> impl Future<Output = ()> + use<> {
    let listener = UnixListener::bind(socket).unwrap();
    async move {
        loop {
            let (mut stream, _) = listener.accept().await.unwrap();
            if let Ok(request) = answer_register(&mut stream).await {
                registered.send(request).unwrap();
                // Hanging up first could lose the answer.
                let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
            }
        }
    }
}

/// Speaks just enough HTTP/2 for one call. The plugin gives the socket's path as the authority,
/// which the `h2` crate, and so every Rust server, rejects.
async fn answer_register(stream: &mut UnixStream) -> io::Result<RegisterRequest> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    const PREFACE: usize = 24;
    /// What gRPC puts before a message: here, for an empty one.
    const PREFIX: [u8; 5] = [0; 5];
    let frame = |kind: u8, flags: u8, stream: u8, body: &[u8]| {
        [&[0, 0, body.len() as u8, kind, flags, 0, 0, 0, stream], body].concat()
    };
    let header = |name: &str, value: &str| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };

    stream.read_exact(&mut [0; PREFACE]).await?;
    stream.write_all(&frame(SETTINGS, 0, 0, &[])).await?;
    let request = loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).await?;
        let mut body = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        stream.read_exact(&mut body).await?;
        if head[3] == DATA {
            break RegisterRequest::decode(&body[PREFIX.len()..])?;
        }
    };
    let head = [header(":status", "200"), header("content-type", "application/grpc")].concat();
    let answer = [
        frame(HEADERS, END_HEADERS, 1, &head),
        frame(DATA, 0, 1, &PREFIX),
        frame(HEADERS, END_HEADERS | END_STREAM, 1, &header("grpc-status", "0")),
    ];
    stream.write_all(&answer.concat()).await.map(|()| request)
}

#[derive(Clone)]
pub struct PluginClient(Grpc<Channel>);

impl PluginClient {
    pub fn new(socket: &Path) -> Self {
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap();
        Self(Grpc::new(endpoint.connect_lazy()))
    }

    pub async fn list_and_watch(&self) -> Result<Streaming<ListAndWatchResponse>, String> {
        self.call("ListAndWatch", ()).await
    }

    /// Empty if the plugin has no preference.
    pub async fn preferred(
        &self,
        available: Vec<String>,
        must_include: Vec<String>,
        size: usize,
    ) -> Result<Vec<String>, String> {
        let request = PreferredAllocationRequest { available, must_include, size: size as i32 };
        let reply: Option<DeviceIds> = self.ask("GetPreferredAllocation", request).await?;
        Ok(reply.unwrap_or_default().ids)
    }

    /// The container's environment.
    pub async fn allocate(&self, ids: Vec<String>) -> Result<HashMap<String, String>, String> {
        let reply: Option<AllocateResponse> = self.ask("Allocate", DeviceIds { ids }).await?;
        Ok(reply.ok_or("the reply names no container")?.variables)
    }

    async fn ask<Q, A>(&self, method: &str, container: Q) -> Result<Option<A>, String>
    where
        Q: Message + Default + 'static,
        A: Message + Default + 'static,
    {
        let request = Containers { containers: vec![container] };
        let mut replies = self.call::<_, Containers<A>>(method, request).await?;
        let reply = replies.message().await.map_err(|status| status.to_string())?;
        Ok(reply.and_then(|mut reply| reply.containers.pop()))
    }

    async fn call<Q, A>(&self, method: &str, request: Q) -> Result<Streaming<A>, String>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let (mut grpc, path) = (self.0.clone(), format!("/v1beta1.DevicePlugin/{method}"));
        grpc.ready().await.map_err(|error| error.to_string())?;
        let (request, codec) = (tonic::Request::new(request), ProstCodec::default());
        let replies = grpc.server_streaming(request, path.parse().unwrap(), codec).await;
        replies.map(Response::into_inner).map_err(|status| status.to_string())
    }
}
