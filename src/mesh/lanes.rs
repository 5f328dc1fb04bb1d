//! The frames that wait to be written to one link. They are in three lanes, so that no lane holds up another.
//!
//! Each write takes all the urgent frames, a share of the small frames, and a share of the large frames.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut, buf::Chain};

use super::wire;

/// How many bytes the small lane may put into one write. A longer frame counts as large.
const SHARE: usize = 64 * 1024;
/// How many bytes the large lane may put into one write.
pub(super) const PART_SIZE: usize = 2 * SHARE;
/// Room for a few small frames.
const FIRST_CAPACITY: usize = 1024;

/// The bytes of one write: whole frames, and then the body of a `PART` frame, which is not copied.
pub(super) type Write = Chain<BytesMut, Chain<BytesMut, Bytes>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lane {
    Urgent,
    Small,
    /// This lane's frames are split into `PART` frames. All messages of topics use this lane, whatever their size,
    /// so that they stay in order.
    Large,
}

impl Lane {
    /// The lane of a request or a response with this many bytes.
    pub fn for_length(length: usize) -> Self {
        if length > SHARE { Self::Large } else { Self::Small }
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    urgent: BytesMut,
    /// Buffers that each hold several whole frames.
    small: VecDeque<BytesMut>,
    /// The first run may be partly written.
    large: VecDeque<Run>,
    /// The bytes in each lane.
    queued: [usize; 3],
}

/// Some of the large lane's frames. The last frame may end with a message.
#[derive(Default)]
struct Run {
    frames: BytesMut,
    message: Bytes,
}

impl Run {
    fn len(&self) -> usize {
        self.frames.len() + self.message.len()
    }

    fn take_part(&mut self) -> Chain<BytesMut, Bytes> {
        let frames: BytesMut = self.frames.split_to(self.frames.len().min(PART_SIZE));
        let message: Bytes = self.message.split_to(self.message.len().min(PART_SIZE - frames.len()));
        frames.chain(message)
    }
}

impl Lanes {
    pub fn queued(&self, lane: Lane) -> usize {
        self.queued[lane as usize]
    }

    pub fn total(&self) -> usize {
        self.queued.iter().sum()
    }

    pub fn push(&mut self, lane: Lane, tag: u8, parts: &[&[u8]]) {
        let buffer = match lane {
            Lane::Urgent => &mut self.urgent,
            Lane::Small => open_run(&mut self.small, |run| run.len() >= SHARE),
            Lane::Large => {
                &mut open_run(&mut self.large, |run| run.len() >= SHARE || !run.message.is_empty()).frames
            }
        };
        let before = buffer.len();
        buffer.reserve(FIRST_CAPACITY.saturating_sub(before));
        wire::put_frame(buffer, tag, parts);
        self.queued[lane as usize] += buffer.len() - before;
    }

    /// Queues a frame in the large lane. Its body is `parts` and then the `message`, which is not copied.
    pub fn push_large(&mut self, tag: u8, parts: &[&[u8]], message: Bytes) {
        let start: Vec<u8> = parts.concat();
        let mut frames = BytesMut::new();
        wire::put_header(&mut frames, tag, start.len() + message.len());
        frames.extend_from_slice(&start);
        self.queued[Lane::Large as usize] += self.large.push_back_mut(Run { frames, message }).len();
    }

    /// The bytes of the next write.
    pub fn take(&mut self) -> Write {
        let mut bytes = self.small.pop_front().unwrap_or_default();
        self.queued[Lane::Small as usize] -= bytes.len();
        if !self.urgent.is_empty() {
            self.urgent.extend_from_slice(&bytes);
            bytes = std::mem::take(&mut self.urgent);
            self.queued[Lane::Urgent as usize] = 0;
        }
        let part: Chain<BytesMut, Bytes> = self.large.front_mut().unwrap_or(&mut Run::default()).take_part();
        self.large.pop_front_if(|run| run.len() == 0);
        if part.has_remaining() {
            self.queued[Lane::Large as usize] -= part.remaining();
            wire::put_header(&mut bytes, wire::PART, part.remaining());
        }
        bytes.chain(part)
    }
}

fn open_run<T: Default>(runs: &mut VecDeque<T>, is_full: impl Fn(&T) -> bool) -> &mut T {
    if runs.back().is_none_or(is_full) {
        runs.push_back(T::default());
    }
    let last = runs.len() - 1;
    &mut runs[last]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urgent_and_small_frames_pass_a_large_one_which_arrives_whole() {
        let (mut lanes, large) = (Lanes::default(), vec![7; 3 * PART_SIZE]);
        lanes.push(Lane::Large, wire::RESPONSE, &[&large]);
        (0..4).for_each(|_| lanes.push(Lane::Small, wire::REQUEST, &[&[0; SHARE / 2]]));
        lanes.push(Lane::Urgent, wire::HEARTBEAT, &[]);
        let (mut writes, mut parts) = (Vec::new(), BytesMut::new());
        while lanes.total() > 0 {
            let (mut bytes, mut tags) = (BytesMut::new(), Vec::new());
            bytes::BufMut::put(&mut bytes, lanes.take());
            while let Some((tag, body)) = wire::take_frame(&mut bytes).unwrap() {
                parts.extend(body.iter().filter(|_| tag == wire::PART));
                tags.push(tag);
            }
            writes.push(tags);
        }
        assert_eq!(writes, [&[5, 8, 8, 12][..], &[8, 8, 12], &[12], &[12]]);
        assert_eq!(wire::take_frame(&mut parts).unwrap(), Some((wire::RESPONSE, large.into())));
    }
}
