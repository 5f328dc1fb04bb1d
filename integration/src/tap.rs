//! A proxy between a member and PostgreSQL, which stops one request at a chosen byte.

use std::{io, net::Ipv4Addr, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::JoinHandle,
    time::timeout,
};

use crate::PATIENCE;

/// Where a request is stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The server has got none of the request.
    Unsent,
    /// The server has got half of the request.
    HalfSent,
    /// The server has got all but the last byte.
    AlmostSent,
    /// The server has answered, and the member has got none of the answer.
    Answered,
}

struct Trap {
    words: Vec<String>,
    stop: Stop,
    caught: oneshot::Sender<Caught>,
}

/// A request that has been stopped. Dropping this value closes the request's connection.
pub struct Caught {
    release: oneshot::Sender<()>,
    answered: oneshot::Receiver<()>,
}

/// The proxy. It takes no new connections once it is dropped.
pub struct Tap {
    /// The port that the proxy listens on.
    pub port: u16,
    trap: Arc<Mutex<Option<Trap>>>,
    task: JoinHandle<()>,
}

impl Tap {
    /// Forwards connections to the port `upstream` on loopback.
    pub async fn start(upstream: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port: u16 = listener.local_addr().unwrap().port();
        let trap: Arc<Mutex<Option<Trap>>> = Arc::default();
        let shared = trap.clone();
        let task = tokio::spawn(async move {
            while let Ok((member, _)) = listener.accept().await {
                tokio::spawn(relay(member, upstream, shared.clone()));
            }
        });
        Self { port, trap, task }
    }

    /// Stops the next request that holds all of `words`. The request has to be small, and must not be encrypted.
    pub fn catch(&self, words: &[&str], stop: Stop) -> impl Future<Output = Caught> + use<> {
        let (caught, receiver) = oneshot::channel();
        *self.trap.lock() =
            Some(Trap { words: words.iter().map(|&word| word.into()).collect(), stop, caught });
        async { timeout(PATIENCE, receiver).await.expect("the request never came").unwrap() }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Caught {
    /// Lets the request go on, even if the member is dead. Returns once the server has answered the request.
    pub async fn release(self) {
        self.release.send(()).unwrap();
        timeout(PATIENCE, self.answered).await.expect("the server never answered").unwrap();
    }
}

async fn relay(mut member: TcpStream, upstream: u16, trap: Arc<Mutex<Option<Trap>>>) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
    member.set_nodelay(true)?;
    server.set_nodelay(true)?;
    loop {
        let mut request: Vec<u8> = Vec::with_capacity(1 << 16);
        let mut answer: Vec<u8> = Vec::with_capacity(1 << 16);
        let count: usize = tokio::select! {
            count = member.read_buf(&mut request) => count?,
            count = server.read_buf(&mut answer) => count?,
        };
        if count == 0 {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&request);
        let sprung: Option<Trap> =
            trap.lock().take_if(|trap| trap.words.iter().all(|word| text.contains(word)));
        match sprung {
            Some(trap) => answer = hold(&mut server, &request, trap).await?,
            None => server.write_all(&request).await?,
        }
        member.write_all(&answer).await?;
    }
}

/// Sends a request with a stop, and returns the first part of the answer.
async fn hold(server: &mut TcpStream, request: &[u8], trap: Trap) -> io::Result<Vec<u8>> {
    let (sent, rest) = request.split_at(match trap.stop {
        Stop::Unsent => 0,
        Stop::HalfSent => request.len() / 2,
        Stop::AlmostSent => request.len() - 1,
        Stop::Answered => request.len(),
    });
    server.write_all(sent).await?;
    if rest.is_empty() {
        server.peek(&mut [0]).await?;
    }
    let (release, released) = oneshot::channel();
    let (has_answered, answered) = oneshot::channel();
    let _ = trap.caught.send(Caught { release, answered });
    released.await.map_err(io::Error::other)?;
    server.write_all(rest).await?;
    let mut answer: Vec<u8> = Vec::with_capacity(1 << 16);
    if server.read_buf(&mut answer).await? > 0 {
        let _ = has_answered.send(());
    }
    Ok(answer)
}
