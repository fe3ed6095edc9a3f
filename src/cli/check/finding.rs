//! What `check` has found out about one part.

use serde::Serialize;

use crate::cli::output;
use crate::model::word::word_enum;

word_enum! {
    Verdict { Ok = "ok", Warning = "warning", Failed = "failed" }
}

#[derive(Serialize)]
pub struct Finding {
    part: &'static str,
    verdict: Verdict,
    detail: String,
    /// How to mend it.
    remedy: Option<String>,
}

impl Finding {
    pub fn ok(part: &'static str, detail: impl ToString) -> Self {
        Self {
            part,
            verdict: Verdict::Ok,
            detail: detail.to_string(),
            remedy: None,
        }
    }

    /// For what `check` cannot see.
    pub fn with_advice(self, advice: &str) -> Self {
        Self {
            remedy: Some(advice.to_owned()),
            ..self
        }
    }

    pub fn warning(part: &'static str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self {
            part,
            verdict: Verdict::Warning,
            detail: detail.to_string(),
            remedy: Some(remedy.to_string()),
        }
    }

    pub fn failed(part: &'static str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self {
            part,
            verdict: Verdict::Failed,
            detail: detail.to_string(),
            remedy: Some(remedy.to_string()),
        }
    }

    pub fn print(&self) -> std::io::Result<()> {
        let verdict = self.verdict.as_str();
        output::line(format!("{verdict:8} {:10} {}", self.part, self.detail))?;
        if let Some(remedy) = &self.remedy {
            output::line(format!("{:19} {remedy}", ""))?;
        }
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.verdict == Verdict::Failed
    }
}
