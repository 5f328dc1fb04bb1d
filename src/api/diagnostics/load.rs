//! Answers an operator's question about this member's load. A member writes its load only when it is asked, so a steady
//! cluster makes no writes.

use std::sync::Arc;

use super::{REST, WriteLimit};
use crate::{
    api::drain::Runners,
    membership::{LoadReport, Pod},
    ownership::Host,
    provider::Registrar,
};

/// A longer question is not from `kubectl ractor`, and gets no answer.
const LONGEST_QUESTION: usize = 64;
/// A report has only this many kinds, and no kind with a longer name, so that the report always fits into the record.
const MOST_KINDS: usize = 64;
const LONGEST_KIND: usize = 256;

pub(in crate::api) async fn answer_load_questions(runners: Runners, registrar: Arc<Registrar>) {
    let question_on =
        |pod: &Option<Pod>| pod.as_ref()?.load_question.clone().filter(|it| it.len() <= LONGEST_QUESTION);
    let mut own_pod = registrar.watch_pod();
    let mut limit = WriteLimit::new(REST);
    let mut answered: Option<String> = None;
    loop {
        let is_new = |pod: &Option<Pod>| question_on(pod).is_some_and(|question| Some(question) != answered);
        let Some(question) = own_pod.wait_for(is_new).await.ok().and_then(|pod| question_on(&pod)) else {
            return;
        };
        answered = Some(question.clone());
        let entities = runners.catalogs.iter().map(|catalog| (catalog.kind(), catalog.census().load()));
        let workers = runners.pools.iter().map(|pool| (pool.kind(), pool.census().load()));
        let kinds = entities.chain(workers).filter(|(kind, _)| kind.len() <= LONGEST_KIND).take(MOST_KINDS);
        let report = LoadReport { question, kinds: kinds.map(|(kind, load)| (kind.into(), load)).collect() };
        // The registrar logs a failure, and tries again.
        let _ = registrar.amend(|record| record.load = Some(report)).await;
        limit.rest().await;
    }
}
