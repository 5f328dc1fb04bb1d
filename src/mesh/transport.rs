//! Sockets, and TCP.

use std::{
    io::{self, IoSlice, Read},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpSocket, TcpStream, lookup_host},
    time::timeout,
};

use crate::{Address, Error, runtime::is_standby_thread};

/// How many connections may wait to be accepted.
const BACKLOG: u32 = 1024;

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
            let listener = match listen_on_both_families(port) {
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

/// Whether an IPv6 socket takes IPv4 connections too is otherwise a setting of the system.
fn listen_on_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG)
}

fn socket(stream: TcpStream) -> io::Result<Socket> {
    stream.set_nodelay(true)?;
    Ok(Box::new(LinkStream(stream)))
}

/// A TCP stream that the standby thread can use, although a starved runtime does not notice when the socket is ready.
struct LinkStream(TcpStream);

impl AsyncRead for LinkStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if is_standby_thread() {
            match (&*SockRef::from(&self.0)).read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|count| buffer.advance(count))),
            }
        }
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for LinkStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if is_standby_thread() {
            match SockRef::from(&self.0).send_vectored(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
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
