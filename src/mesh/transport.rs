//! Sockets, and TCP.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, lookup_host},
    time::timeout,
};

use crate::{Address, Error};

/// The lookup times out just before the dial does, so that a silent name server is reported as the cause.
const LOOKUP: Duration = Duration::from_millis(2750);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(crate) type Socket = Box<dyn Stream>;

/// Why there is no connection to an address.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error(
        "its name does not resolve: {0}. A Deployment's pods have no names of their own; leave `advertise` unset"
    )]
    Name(io::Error),
    #[error(transparent)]
    Connect(#[from] io::Error),
}

pub(crate) trait Network: Send + Sync {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>>;

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Socket, DialError>>;

    /// Whether this network connects separate processes. Members of one process share their process groups already,
    /// and need no remote actors.
    fn joins_processes(&self) -> bool;
}

pub(crate) struct Tcp(TcpListener);

impl Tcp {
    /// Listens on both IPv6 and IPv4 where both exist. Also returns the bound port, which matters if `port` was 0.
    pub async fn listen(port: u16) -> Result<(Self, u16), Error> {
        let bound = async {
            let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
                Ok(listener) => listener,
                Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
            };
            let port = listener.local_addr()?.port();
            io::Result::Ok((Self(listener), port))
        };
        bound.await.map_err(|error| {
            Error::config(format!("cannot listen on port {port}: {error}. Choose another port"))
        })
    }
}

fn socket(stream: TcpStream) -> io::Result<Socket> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

async fn resolve(name: &str, port: u16) -> Result<Vec<SocketAddr>, DialError> {
    let found =
        timeout(LOOKUP, lookup_host((name, port))).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    found.map(Iterator::collect).map_err(DialError::Name)
}

impl Network for Tcp {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
        async { socket(self.0.accept().await?.0) }.boxed()
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Socket, DialError>> {
        async move {
            let stream: TcpStream = match address {
                Address::Ip(address) => TcpStream::connect(address).await?,
                Address::Dns(name, port) => TcpStream::connect(&*resolve(name, *port).await?).await?,
            };
            Ok(socket(stream)?)
        }
        .boxed()
    }

    fn joins_processes(&self) -> bool {
        true
    }
}
