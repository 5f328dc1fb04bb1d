//! A program under test, and what it has printed.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
};

use crate::{PATIENCE, eventually};

/// The path of a program that cargo has built, such as `examples/member`.
pub fn program(name: &str) -> PathBuf {
    let me = std::env::current_exe().unwrap();
    let found =
        me.ancestors().skip(1).take(2).map(|directory| directory.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; start these tests with integration/run"))
}

/// The command, started by a program such as `nsenter` with these arguments.
pub fn wrapped(wrapper: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(wrapper[0]);
    let inner = inner.as_std();
    command.args(&wrapper[1..]).arg(inner.get_program()).args(inner.get_args());
    command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// Sends a signal, such as `TERM`.
pub fn signal(process: u32, name: &str) {
    let mut kill = std::process::Command::new("sh");
    assert!(kill.args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

/// Sends SIGSTOP, and waits until every thread has stopped. Until then the process can still answer.
pub async fn freeze(process: u32) {
    signal(process, "STOP");
    eventually(PATIENCE, async || {
        let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
        let mut states = threads.map(|thread| std::fs::read_to_string(thread?.path().join("status")));
        crate::ensure(
            states.all(|state| state.is_ok_and(|it| it.contains("State:\tT"))),
            "a thread still runs",
        )
    })
    .await;
}

type Lines = Arc<Mutex<Vec<String>>>;

/// A child process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    stdout: Lines,
    stderr: Lines,
    readers: JoinSet<()>,
    /// How many lines of standard output have been taken.
    taken: usize,
}

async fn collect(pipe: impl AsyncRead + Unpin, into: Lines) {
    let mut lines = BufReader::new(pipe).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        into.lock().push(line);
    }
}

impl Process {
    /// Starts the command, with its output captured.
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (stdout, stderr, mut readers): (Lines, Lines, JoinSet<()>) = Default::default();
        readers.spawn(collect(child.stdout.take().unwrap(), stdout.clone()));
        readers.spawn(collect(child.stderr.take().unwrap(), stderr.clone()));
        Self { child, stdout, stderr, readers, taken: 0 }
    }

    /// Writes a line to its standard input, which has to be piped.
    pub async fn say(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Sends a signal, such as `TERM` or `CONT`. For `STOP`, use [`freeze`](Self::freeze).
    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    /// Stops the process until it gets `CONT`.
    pub async fn freeze(&self) {
        freeze(self.id()).await;
    }

    /// Waits for the process to end, and for the last of its output.
    pub async fn exit(&mut self) -> ExitStatus {
        let status =
            tokio::time::timeout(PATIENCE, self.child.wait()).await.expect("it did not exit").unwrap();
        while self.readers.join_next().await.is_some() {}
        status
    }

    /// Kills the process, unless it has ended, and waits for that.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// All of its standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.lock().join("\n")
    }

    /// All of its standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().join("\n")
    }

    /// Skips lines of standard output until one holds all of `words`.
    pub async fn line(&mut self, words: &[&str]) -> String {
        let (index, line) = eventually(PATIENCE, async || {
            let mut lines = self.stdout.lock().clone().into_iter().enumerate().skip(self.taken);
            let found = lines.find(|(_, line)| words.iter().all(|word| line.contains(word)));
            found.ok_or_else(|| format!("no line with {words:?} in:\n{}\n{}", self.stdout(), self.stderr()))
        })
        .await;
        self.taken = index + 1;
        line
    }

    /// Like [`line`](Self::line), for a line of JSON.
    pub async fn json(&mut self, words: &[&str]) -> Value {
        serde_json::from_str(&self.line(words).await).unwrap()
    }

    /// Waits until standard error holds `words`.
    pub async fn logs(&self, words: &str) {
        eventually(PATIENCE, async || crate::ensure(self.stderr().contains(words), (words, self.stderr())))
            .await;
    }
}
