//! Moves one link's bytes: frames from the socket to their services, and the queue to the socket.

use std::{io, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf, split},
    task::unconstrained,
    time::{Instant, sleep},
};

use super::{Link, LinkEvent, Socket, service::Services, splitter::Splitter, wire};

/// How long the socket stays open after our farewell. Closing it with the peer's bytes unread could
/// reset the connection, and lose the farewell.
const LINGER: Duration = Duration::from_secs(1);

/// Runs the link until it ends. `Ok` means that the peer said farewell.
pub(super) async fn run(link: &Arc<Link>, socket: Socket, services: &Services) -> io::Result<()> {
    let (reader, writer) = split(socket);
    // A peer that floods us would use up tokio's budget for this task on reads, and nothing would be sent. So
    // sending is exempt from the budget. The queue is bounded, so the writer still yields.
    tokio::select! {
        biased;
        end = read(link, reader, services) => end,
        end = unconstrained(write(link, writer)) => end,
        () = unconstrained(link.until_cut()) => Err(io::Error::other("this end cut it")),
    }
}

async fn read(link: &Arc<Link>, mut socket: ReadHalf<Socket>, services: &Services) -> io::Result<()> {
    let mut splitter = Splitter::default();
    loop {
        if socket.read_buf(&mut splitter.room()).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        link.pulse.lock().heard = Instant::now();
        while let Some((tag, mut body, lane)) = splitter.next_frame()? {
            match tag {
                wire::REQUEST if !link.admit(request_id(&mut &body[..])?, lane) => {}
                wire::RESPONSE => link.resolve(request_id::<Bytes>(&mut body)?, body),
                wire::DISOWN => services.notify(&LinkEvent::Disowned),
                wire::FAREWELL => {
                    link.hear_farewell(request_id(&mut body)?, request_id(&mut body)?);
                    return Ok(());
                }
                _ => services.receive(link, tag, body),
            }
        }
    }
}

fn request_id<B: Buf>(body: &mut B) -> io::Result<u64> {
    body.try_get_u64().map_err(|_| wire::invalid("the peer sent a short frame"))
}

async fn write(link: &Link, mut socket: WriteHalf<Socket>) -> io::Result<()> {
    loop {
        let (mut bytes, farewell) = link.next_bytes().await;
        link.pulse.lock().sent = Instant::now();
        socket.write_all_buf(&mut bytes).await?;
        socket.flush().await?;
        if farewell {
            sleep(LINGER).await;
            return Err(io::Error::other("this end said farewell"));
        }
    }
}
