//! Takes a page through a view: on the runtime for as long as that is cheap, and then in jobs.

use std::sync::Arc;

use super::views::{InlineAllowance, SharedView};
use crate::model::event::{Event, Page};
use crate::view::compute::Compute;

/// A page on its way through a view.
struct Progress {
    page: Page,
    /// The topic's event before the page.
    before_page: Option<Arc<Event>>,
    /// How many of the page's events have been judged.
    judged: usize,
    /// The index of the last among those that is not a delete.
    last_data: Option<usize>,
    shown: Vec<Arc<Event>>,
    shown_bytes: usize,
    /// A message can be much larger than its event, so the page's limit is applied again.
    max_bytes: usize,
}

pub async fn through(
    view: &Arc<SharedView>,
    page: Page,
    before_page: Option<Arc<Event>>,
    max_bytes: usize,
) -> Page {
    let mut allowance = InlineAllowance::for_page(page.events.len());
    let mut progress = Progress {
        page,
        before_page,
        judged: 0,
        last_data: None,
        shown: Vec::new(),
        shown_bytes: 0,
        max_bytes,
    };
    loop {
        judge_while_parsed(view, &mut progress, &mut allowance);
        let Some(event) = progress.next() else {
            return progress.into_page();
        };
        match view.judge_inline(event, progress.previous(), &mut allowance) {
            Some(verdict) => progress.add(verdict.shown(event)),
            None => progress = Box::pin(continue_in_job(view, progress)).await,
        }
    }
}

/// With many filters on a topic, nearly every event has been parsed for another.
fn judge_while_parsed(
    view: &Arc<SharedView>,
    progress: &mut Progress,
    allowance: &mut InlineAllowance,
) {
    let parses = view.small_parses();
    while let Some(event) = progress.next()
        && let Some(verdict) = view.judge_parsed(event, progress.previous(), &parses, allowance)
    {
        progress.add(verdict.shown(event));
    }
}

/// Judges as many events as make a light job, and at least one.
async fn continue_in_job(view: &Arc<SharedView>, mut progress: Progress) -> Progress {
    let mut cost = 0;
    let mut end = progress.judged;
    for event in &progress.page.events[progress.judged..] {
        let with_event = cost + view.cost_of(event);
        if with_event > Compute::LIGHT_COST && end > progress.judged {
            break;
        }
        cost = with_event;
        end += 1;
    }
    let job_view = Arc::clone(view);
    let work = move || {
        while progress.judged < end
            && let Some(event) = progress.next()
        {
            let verdict = job_view.judge(event, progress.previous());
            progress.add(verdict.shown(event));
        }
        progress
    };
    view.run(cost, work).await
}

impl Progress {
    fn next(&self) -> Option<&Arc<Event>> {
        if self.shown_bytes >= self.max_bytes && self.judged > 0 {
            return None;
        }
        self.page.events.get(self.judged)
    }

    /// The event before the next, whether or not it passed. A delete does not count.
    fn previous(&self) -> Option<&Event> {
        match self.last_data {
            Some(index) => Some(&self.page.events[index]),
            None => self.before_page.as_deref(),
        }
    }

    fn add(&mut self, shown: Option<Arc<Event>>) {
        if !self.page.events[self.judged].is_delete() {
            self.last_data = Some(self.judged);
        }
        self.judged += 1;
        if let Some(event) = shown {
            self.shown_bytes += event.payload.len();
            self.shown.push(event);
        }
    }

    fn into_page(self) -> Page {
        let mut page = self.page;
        if self.judged < page.events.len() {
            page.scanned = page.events[self.judged - 1].position;
            page.missed.retain(|it| it.positions.last <= page.scanned);
        }
        page.filtered |= self.shown.len() < self.judged;
        page.events = self.shown;
        page
    }
}
