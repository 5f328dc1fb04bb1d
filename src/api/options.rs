//! Finds the options of a [`Kind`] that have no effect where the application has set them.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::RwLock;

use crate::{
    KeyRule, Kind, Member, membership::Registration, message::Settings, provider::TopologyHandle,
    text::Escaped,
};

const DEFAULTS: Options = Options::of(&Kind::<()>::new("").settings);
/// How many different copies of kinds are checked. An application may make a new copy for each call.
const MOST_CHECKED: usize = 256;

/// The options of a kind, all of which only a host reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Options {
    idle_timeout: Duration,
    start_timeout: Duration,
    stop_timeout: Option<Duration>,
    max_active: Option<usize>,
    max_starting: usize,
    placement_group: Option<(&'static str, KeyRule)>,
    job_timeout: Option<Duration>,
}

impl Options {
    pub const fn of(settings: &Settings) -> Self {
        let Settings {
            name: _,
            idle_timeout,
            start_timeout,
            stop_timeout,
            max_active,
            max_starting,
            placement_group,
            job_timeout,
            is_durable: _,
        } = *settings;
        Self {
            idle_timeout,
            start_timeout,
            stop_timeout,
            max_active,
            max_starting,
            placement_group,
            job_timeout,
        }
    }

    /// The name and the value of each option that differs from its default.
    pub fn changed(self) -> BTreeMap<String, String> {
        let pairs = self.texts().into_iter().zip(DEFAULTS.texts());
        let changed = pairs.filter(|(own, default)| own != default);
        changed.filter_map(|((name, value), _)| Some((name.into(), value?))).collect()
    }

    fn texts(self) -> [(&'static str, Option<String>); 7] {
        let time = |duration: Duration| format!("{duration:?}");
        [
            ("idle_timeout", Some(time(self.idle_timeout))),
            ("start_timeout", Some(time(self.start_timeout))),
            ("stop_timeout", self.stop_timeout.map(time)),
            ("max_active", self.max_active.map(|count| count.to_string())),
            ("max_starting", Some(self.max_starting.to_string())),
            ("placement_group", self.placement_group.map(|(name, rule)| format!("{name:?}, {rule:?}"))),
            ("job_timeout", self.job_timeout.map(time)),
        ]
    }
}

/// The copies of kinds that this member has made addresses from, and has compared with the hosts' copies.
#[derive(Default)]
pub(super) struct CallerOptions {
    checked: RwLock<Vec<(&'static str, Options)>>,
}

impl CallerOptions {
    /// Warns once if a caller's copy of a kind has an option that no host has. That is no error, because callers and
    /// hosts also differ during a rolling update that changes the option.
    pub fn check(&self, settings: &Settings, topology: &TopologyHandle) {
        let kind: &'static str = settings.name;
        let options = Options::of(settings);
        let is_done =
            |checked: &[(&str, Options)]| checked.len() >= MOST_CHECKED || checked.contains(&(kind, options));
        if options == DEFAULTS || is_done(&self.checked.read()) {
            return;
        }
        let topology = topology.current();
        let hosts: Vec<&Registration> =
            topology.members().flat_map(Member::registrations).filter(|it| it.kind == kind).collect();
        let mut checked = self.checked.write();
        if hosts.is_empty() || is_done(&checked) {
            return;
        }
        checked.push((kind, options));
        drop(checked);
        for (option, value) in options.changed() {
            if !hosts.iter().any(|host| host.options.get(&option) == Some(&value)) {
                tracing::warn!(
                    kind = %Escaped(kind),
                    "`{option}({value})` has no effect on a caller's copy of a kind, and no host has that value; set \
                     the option on the `Kind` that the hosts give to their `Builder`"
                );
            }
        }
    }
}
