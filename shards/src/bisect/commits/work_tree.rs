//! A clone of the user's repository, in which `git bisect` runs. The user's own is only read.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_watchdog::{End, Host, Ran, Spec, Stop, Termination, run_once};

/// In a git hook, these would lead every git command back to the user's repository: ours, the
/// build's and the tests'.
const GIT_VARIABLES: [&str; 9] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

pub(super) struct WorkTree<'a> {
    host: &'a Host,
    stop: &'a Stop,
    limit: Duration,
    /// The top of the user's work tree, and of ours.
    pub original: Utf8PathBuf,
    pub path: Utf8PathBuf,
}

impl<'a> WorkTree<'a> {
    /// Clones the repository that `folder` is in. Each git command gets `limit`.
    pub(super) async fn create(
        host: &'a Host,
        folder: &Utf8Path,
        limit: Duration,
        stop: &'a Stop,
    ) -> Result<Self> {
        host.withhold_variables(&GIT_VARIABLES);
        let mut tree = Self {
            host,
            stop,
            limit,
            original: folder.to_owned(),
            path: host.scratch()?.join("commits"),
        };
        let top = tree
            .lines(folder, &["rev-parse", "--show-toplevel"])
            .await
            .context("--good needs a git repository")?;
        tree.original = top.concat().into();
        let clone = [
            "clone",
            "--quiet",
            "--shared",
            "--no-checkout",
            "--",
            tree.original.as_str(),
            tree.path.as_str(),
        ];
        tree.lines(folder, &clone).await?;
        // A build or a test that pushes must not reach the user's repository.
        let no_pushing = ["config", "remote.origin.pushurl", "(a bisection's clone)"];
        tree.lines(&tree.path, &no_pushing).await?;
        Ok(tree)
    }

    async fn git(&self, folder: &Utf8Path, words: &[&str]) -> Result<Ran> {
        let no_hooks = format!("core.hooksPath={}", self.host.scratch()?.join("no-hooks"));
        let spec = Spec::new(["git", "-c", &no_hooks], folder).args(words.iter().copied());
        run_once(self.host, &spec, self.limit, self.stop).await
    }

    async fn lines(&self, folder: &Utf8Path, words: &[&str]) -> Result<Vec<String>> {
        let ran = self.git(folder, words).await?;
        ensure!(ran.succeeded(), "git {} {}", words[0], ran.complaint());
        Ok(ran.stdout)
    }

    /// The full hash of a revision in the user's repository.
    pub(super) async fn resolve(&self, revision: &str) -> Result<String> {
        let commit = format!("{revision}^{{commit}}");
        let hash = self
            .lines(
                &self.original,
                &["rev-parse", "--verify", "--end-of-options", &commit],
            )
            .await;
        Ok(hash
            .with_context(|| {
                format!("`{revision}` is no commit here; a shallow clone may lack it")
            })?
            .concat())
    }

    /// Its short hash and its subject.
    pub(super) async fn title(&self, commit: &str) -> Result<String> {
        Ok(self
            .lines(
                &self.path,
                &[
                    "log",
                    "-1",
                    "--no-show-signature",
                    "--format=%h %s",
                    commit,
                    "--",
                ],
            )
            .await?
            .concat())
    }

    pub(super) async fn parents(&self, commit: &str) -> Result<Vec<String>> {
        self.lines(&self.path, &["rev-parse", &format!("{commit}^@")])
            .await
    }

    /// Files that git does not track stay, so that each build can start from the one before.
    pub(super) async fn check_out(&self, commit: &str) -> Result<()> {
        self.lines(
            &self.path,
            &["checkout", "--quiet", "--force", "--detach", commit],
        )
        .await
        .map(drop)
    }

    /// Removes all that git does not track.
    pub(super) async fn clean(&self) -> Result<()> {
        self.lines(&self.path, &["clean", "--quiet", "--force", "-d", "-x"])
            .await
            .map(drop)
    }

    /// The commit to try next.
    pub(super) async fn start(&self, bad: &str, good: &str) -> Result<String> {
        self.lines(
            &self.path,
            &["bisect", "start", "--no-checkout", bad, good, "--"],
        )
        .await?;
        self.next().await
    }

    /// Marks a commit as `good`, `bad` or `skip`. Returns the next to try, which is one that has
    /// been marked if there is nothing more to do.
    pub(super) async fn mark(&self, commit: &str, word: &str) -> Result<String> {
        const ONLY_SKIPPED_LEFT: i32 = 2;
        let ran = self.git(&self.path, &["bisect", word, commit]).await?;
        let is_over = ran.end == End::Exited(Termination::Exited(ONLY_SKIPPED_LEFT));
        ensure!(ran.succeeded() || is_over, "git bisect {}", ran.complaint());
        self.next().await
    }

    async fn next(&self) -> Result<String> {
        let ran = self
            .git(
                &self.path,
                &["rev-parse", "--verify", "--quiet", "BISECT_HEAD"],
            )
            .await?;
        Ok(ran.stdout.concat())
    }

    /// The commits that may still be the first bad one, newest first.
    pub(super) async fn suspects(&self) -> Result<Vec<String>> {
        self.lines(
            &self.path,
            &[
                "rev-list",
                "refs/bisect/bad",
                "--not",
                "--glob=refs/bisect/good-*",
            ],
        )
        .await
    }
}
