//! A forward proxy that speaks CONNECT, CONNECT over TLS and SOCKS5 on one port. Whatever it is asked
//! for, it connects only to one API server.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{
        AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional,
    },
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use crate::{Server, tls};

/// The proxy. It stops when it is dropped.
pub struct Tunnel {
    /// The port of loopback that it listens on.
    pub port: u16,
    seen: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl Tunnel {
    /// Starts one for this server.
    pub async fn start(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let upstream = server.port;
        let acceptor = TlsAcceptor::from(tls::server(&server.directory));
        let (seen, mut task): (Arc<Mutex<Vec<String>>>, JoinSet<()>) = Default::default();
        let log = seen.clone();
        task.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, acceptor.clone(), upstream, log.clone()));
            }
        });
        Self { port, seen, _task: task }
    }

    /// The protocol and the credentials of the last connection since this was last called.
    pub fn take(&self) -> Option<String> {
        self.seen.lock().drain(..).next_back()
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

async fn serve(
    stream: TcpStream,
    tls: TlsAcceptor,
    port: u16,
    seen: Arc<Mutex<Vec<String>>>,
) -> io::Result<()> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    let (protocol, stream): (&str, Box<dyn Stream>) = match first {
        [5] => ("socks5", Box::new(stream)),
        [22] => ("https", Box::new(tls.accept(stream).await?)),
        _ => ("http", Box::new(stream)),
    };
    let mut stream = BufReader::new(stream);
    let credentials = if first == [5] { socks(&mut stream).await? } else { connect(&mut stream).await? };
    seen.lock().push(format!("{protocol} {credentials}").trim().into());
    copy_bidirectional(&mut stream, &mut TcpStream::connect(("127.0.0.1", port)).await?).await.map(drop)
}

async fn connect(stream: &mut BufReader<Box<dyn Stream>>) -> io::Result<String> {
    let mut head = String::new();
    while stream.read_line(&mut head).await? > 2 {}
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    stream.flush().await?;
    Ok(head.split("Basic ").nth(1).and_then(|rest| rest.lines().next()).unwrap_or_default().into())
}

async fn socks(stream: &mut impl Stream) -> io::Result<String> {
    async fn counted(stream: &mut impl Stream) -> io::Result<String> {
        let mut bytes = vec![0; stream.read_u8().await?.into()];
        stream.read_exact(&mut bytes).await?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    stream.read_u8().await?;
    let has_password = counted(stream).await?.contains('\x02');
    let mut credentials = String::new();
    stream.write_all(&[5, 2 * u8::from(has_password)]).await?;
    if has_password {
        stream.read_u8().await?;
        credentials = format!("{}:{}", counted(stream).await?, counted(stream).await?);
        stream.write_all(&[1, 0]).await?;
    }
    match stream.read_u32().await? & 0xff {
        1 => drop(stream.read_u32().await?),
        _ => drop(counted(stream).await?),
    }
    stream.read_u16().await?;
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(credentials)
}
