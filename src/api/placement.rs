//! Works out what the record says about the placement of this member's entities.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    message::Settings,
    placement::{Group, KeptKeys, KindPlacement, MOST_KEPT, Name},
    text::Escaped,
};

/// A kind of entity, and its identities that always run.
pub(super) type EntityKind<'a> = (&'a Settings, Option<&'a BTreeSet<Arc<str>>>);

/// All kinds of one group list the same keys. So an entity shares its owner with an identity of its group that always
/// runs.
pub(super) fn describe(kinds: &[EntityKind<'_>]) -> BTreeMap<String, KindPlacement> {
    let group_name = |settings: &Settings| settings.placement_group.map(|(name, _)| name);
    let mut families: BTreeMap<(Option<&str>, &str), Vec<EntityKind<'_>>> = BTreeMap::new();
    for kind @ (settings, _) in kinds {
        let group: Option<&str> = group_name(settings);
        families.entry((group, group.unwrap_or(settings.name))).or_default().push(*kind);
    }

    let mut placement: BTreeMap<String, KindPlacement> = BTreeMap::new();
    let mut room: usize = MOST_KEPT;
    for ((_, name), family) in families {
        let mut kept = KeptKeys::new(family.iter().flat_map(keys));
        match room.checked_sub(kept.short_keys().len() * family.len()) {
            Some(left) => room = left,
            None => {
                tracing::warn!(
                    kind = %Escaped(name),
                    "a member's record has room for {MOST_KEPT} identities that always run, so this kind's are placed by \
                     their hash alone; their shares may be uneven, and every host has to be given all of them"
                );
                kept = KeptKeys::default();
            }
        }
        for (settings, _) in family {
            placement
                .insert(settings.name.into(), KindPlacement { group: group(settings), kept: kept.clone() });
        }
    }
    placement.retain(|_, kind| *kind != KindPlacement::default());
    placement
}

fn group(settings: &Settings) -> Option<Group> {
    settings.placement_group.map(|(name, rule)| Group::new(name, rule))
}

fn keys((settings, kept): &EntityKind<'_>) -> Vec<u64> {
    let group: Option<Group> = group(settings);
    let key = |identity: &Arc<str>| Name { kind: settings.name, identity }.key(group.as_ref());
    kept.iter().copied().flatten().map(key).collect()
}
