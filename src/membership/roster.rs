//! A sorted set of members that is cheap both to snapshot and to scan.
//!
//! Members sit in shared chunks, so a change copies one chunk and not the set. Their seeds sit
//! side by side, so finding an owner reads nothing else.

use std::sync::Arc;

use super::{Member, placement};

const CHUNK: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Roster {
    /// In order of id. None is empty.
    chunks: Vec<Arc<Chunk>>,
}

#[derive(Clone, Default)]
struct Chunk {
    members: Vec<Member>,
    seeds: Vec<u64>,
}

impl Roster {
    /// The chunk where `id` belongs, and its place there: `Ok` if it is present.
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

    /// The member with the highest score for `key`; of equals, the first.
    pub fn winner(&self, key: u64) -> Option<&Member> {
        let (mut best, mut winner) = (0, self.chunks.first()?.members.first()?);
        for chunk in &self.chunks {
            for (seed, member) in chunk.seeds.iter().zip(&chunk.members) {
                let score = placement::score(key, *seed);
                if score > best {
                    (best, winner) = (score, member);
                }
            }
        }
        Some(winner)
    }
}
