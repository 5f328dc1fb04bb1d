//! Splits the bytes that arrive on one link into frames, and puts the large lane's frames together from their parts.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut, buf::Limit};

use super::{lanes::Lane, wire};

const READ_SIZE: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Splitter {
    /// The bytes that are not split yet.
    arrived: BytesMut,
    /// The bodies of `PART` frames, one after another.
    parts: BytesMut,
    /// While a part is arriving, the length that `parts` will have with the whole part.
    part_end: usize,
}

impl Splitter {
    /// The buffer for the next read. The rest of a part is read straight into its place, which saves a copy.
    pub fn room(&mut self) -> Limit<&mut BytesMut> {
        let missing: usize = self.missing_of_part();
        if missing > 0 {
            return (&mut self.parts).limit(missing);
        }
        if self.arrived.capacity() - self.arrived.len() < READ_SIZE / 4 {
            self.arrived.reserve(READ_SIZE);
        }
        (&mut self.arrived).limit(usize::MAX)
    }

    /// Takes the next whole frame: its tag, its body, and the lane that it came in.
    pub fn next_frame(&mut self) -> io::Result<Option<(u8, Bytes, Lane)>> {
        while self.missing_of_part() == 0 {
            self.part_end = 0;
            if let Some((tag, body)) = wire::take_frame(&mut self.parts)? {
                // An idle link should not keep the memory of a large frame.
                if self.parts.len() < body.len() {
                    self.parts = BytesMut::from(&self.parts[..]);
                }
                return Ok(Some((tag, body, Lane::Large)));
            }
            let Some((wire::PART, length)) = wire::read_header(&self.arrived)? else {
                return Ok(wire::take_frame(&mut self.arrived)?.map(|(tag, body)| (tag, body, Lane::Small)));
            };
            self.begin_part(length);
        }
        Ok(None)
    }

    fn begin_part(&mut self, length: usize) {
        self.arrived.advance(wire::HEADER);
        self.part_end = self.parts.len() + length;
        self.parts.reserve(length);
        self.parts.put((&mut self.arrived).take(length));
    }

    fn missing_of_part(&self) -> usize {
        self.part_end.saturating_sub(self.parts.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mesh::lanes::Lanes;

    #[test]
    fn the_frames_of_each_lane_arrive_whole_and_in_order_however_the_bytes_are_cut() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut lanes, mut stream) = (Lanes::default(), BytesMut::new());
            let mut sent: [Vec<Bytes>; 2] = Default::default();
            for number in 0..20 {
                let body = Bytes::from(vec![number; random.usize(..400_000) >> random.u8(..20)]);
                let is_large = random.bool();
                let split = random.usize(..=body.len());
                match is_large {
                    true if random.bool() => {
                        lanes.push_large(wire::TOPIC, &[&body[..split]], body.slice(split..))
                    }
                    true => lanes.push(Lane::Large, wire::TOPIC, &[&body]),
                    false => lanes.push(Lane::Small, wire::TOPIC, &[&body]),
                }
                sent[usize::from(is_large)].push(body);
                while lanes.total() > 0 && (number == 19 || random.bool()) {
                    stream.put(lanes.take());
                }
            }
            let (mut splitter, mut received) = (Splitter::default(), <[Vec<Bytes>; 2]>::default());
            while !stream.is_empty() {
                let mut room = splitter.room();
                let length = (1 + (random.usize(..50_000) >> random.u8(..16))).min(room.remaining_mut());
                room.put((&mut stream).take(length));
                while let Some((_, body, lane)) = splitter.next_frame().unwrap() {
                    received[usize::from(lane == Lane::Large)].push(body);
                }
            }
            assert!(received == sent, "seed {seed}");
        }
    }
}
