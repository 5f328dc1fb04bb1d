//! Sockets: plain TCP, or TLS over it.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
};

use futures::{FutureExt, future::BoxFuture};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Address, Error};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(crate) type Socket = Box<dyn Stream>;

pub(crate) trait Network: Send + Sync {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>>;

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Socket>>;

    /// Members of one process share their process groups already, and need no ractor_cluster.
    fn joins_processes(&self) -> bool;
}

pub(crate) struct Tcp(TcpListener);

impl Tcp {
    /// Listens on both families where there are both. Also returns the port, which matters if it was 0.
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

impl Network for Tcp {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
        async { socket(self.0.accept().await?.0) }.boxed()
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Socket>> {
        async move {
            socket(match address {
                Address::Ip(address) => TcpStream::connect(address).await?,
                Address::Dns(name, port) => TcpStream::connect((name.as_str(), *port)).await?,
            })
        }
        .boxed()
    }

    fn joins_processes(&self) -> bool {
        true
    }
}

pub(crate) struct Tls {
    pub connector: TlsConnector,
    pub acceptor: TlsAcceptor,
    pub name: ServerName<'static>,
}

impl Tls {
    /// Also returns bytes that only this session's two ends know, so that a proof cannot be relayed.
    pub(super) async fn secure(&self, socket: Socket, dialled: bool) -> io::Result<(Socket, [u8; 32])> {
        const LABEL: &[u8] = b"EXPORTER-ractor-kube";
        let (binding, socket): (_, Socket) = if dialled {
            let stream = self.connector.connect(self.name.clone(), socket).await?;
            (stream.get_ref().1.export_keying_material([0; 32], LABEL, None), Box::new(stream))
        } else {
            let stream = self.acceptor.accept(socket).await?;
            (stream.get_ref().1.export_keying_material([0; 32], LABEL, None), Box::new(stream))
        };
        Ok((socket, binding.map_err(io::Error::other)?))
    }
}
