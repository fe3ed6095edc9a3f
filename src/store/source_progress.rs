//! How far a source has got, as a write for the log to commit together with the source's events.

use super::sql::Sql;

/// It may be run again after a commit whose reply was lost, so it must be safe to repeat.
#[derive(Clone)]
pub struct SourceProgress(pub(super) Sql);

impl SourceProgress {
    pub fn statement(&self) -> Sql {
        self.0.clone()
    }

    /// As few statements as do the same. A thousand feeds can be in one commit.
    pub fn statements(all: &[&Self]) -> Vec<Sql> {
        let mut statements: Vec<Sql> = Vec::new();
        for Self(next) in all {
            if !statements.iter_mut().any(|earlier| earlier.absorb(next)) {
                statements.push(next.clone());
            }
        }
        statements
    }
}
