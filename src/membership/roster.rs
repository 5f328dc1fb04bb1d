//! A sorted set of members that is cheap both to snapshot and to scan.
//!
//! Members are stored in chunks that snapshots share, so a change copies one chunk and not the whole set. The
//! members' seeds (the hashes of their ids) are stored side by side, so the search for an owner reads only seeds.

use std::sync::Arc;

use super::Member;
use crate::placement;

const CHUNK: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Roster {
    /// The members, in order of id. No chunk is empty.
    chunks: Vec<Arc<Chunk>>,
}

#[derive(Clone, Default)]
struct Chunk {
    members: Vec<Member>,
    seeds: Vec<u64>,
}

impl Roster {
    /// The index of the chunk where `id` belongs, and the position in that chunk, which is `Ok` if `id` is present.
    fn locate(&self, id: &str) -> (usize, Result<usize, usize>) {
        let chunk = self.chunks.partition_point(|chunk| chunk.members[0].id() <= id).saturating_sub(1);
        let search = |chunk: &Arc<Chunk>| chunk.members.binary_search_by(|member| member.id().cmp(id));
        (chunk, self.chunks.get(chunk).map_or(Err(0), search))
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        let (chunk, place) = self.locate(id);
        place.ok().map(|place| &self.chunks[chunk].members[place])
    }

    pub fn put(&mut self, member: Member) {
        let (index, place) = self.locate(member.id());
        if self.chunks.is_empty() {
            self.chunks.push(Arc::default());
        }
        let chunk = Arc::make_mut(&mut self.chunks[index]);
        match place {
            Ok(place) => chunk.members[place] = member,
            Err(place) => {
                chunk.seeds.insert(place, placement::seed(member.id()));
                chunk.members.insert(place, member);
            }
        }
        if chunk.members.len() > CHUNK {
            let upper = Chunk {
                members: chunk.members.split_off(CHUNK / 2),
                seeds: chunk.seeds.split_off(CHUNK / 2),
            };
            self.chunks.insert(index + 1, Arc::new(upper));
        }
    }

    pub fn remove(&mut self, id: &str) {
        let (index, Ok(place)) = self.locate(id) else { return };
        let chunk = Arc::make_mut(&mut self.chunks[index]);
        chunk.members.remove(place);
        chunk.seeds.remove(place);
        if chunk.members.is_empty() {
            self.chunks.remove(index);
        }
    }

    pub fn len(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.members.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.chunks.iter().flat_map(|chunk| &chunk.members)
    }

    /// The member at this position in the order of ids.
    pub fn nth(&self, mut position: usize) -> Option<&Member> {
        for chunk in &self.chunks {
            match position.checked_sub(chunk.members.len()) {
                Some(rest) => position = rest,
                None => return Some(&chunk.members[position]),
            }
        }
        None
    }

    /// The member with the highest score for `key`. In a tie, the member with the lowest id wins.
    pub fn winner(&self, key: u64) -> Option<&Member> {
        let mut best = 0;
        let mut winner = self.chunks.first()?.members.first()?;
        for chunk in &self.chunks {
            for (seed, member) in chunk.seeds.iter().zip(&chunk.members) {
                let score = placement::score(key, *seed);
                if score > best {
                    best = score;
                    winner = member;
                }
            }
        }
        Some(winner)
    }
}
