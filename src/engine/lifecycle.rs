//! The states that an application goes through, and its end.

use jiff::SignedDuration;

use super::{AppState, Change, Engine, Timer, gang::GangMode, membership::name_of, records::AppKey};

/// How long an application outlives its last pod.
pub(super) const COMPLETING: SignedDuration = SignedDuration::from_secs(30);

/// A Job of many short pods in a row passes through Completing once for each.
const LONGEST_STATE_LOG: usize = 32;

impl Engine {
    /// Moves an application to the state that its pods now put it in.
    pub(super) fn advance_state(&mut self, key: AppKey) {
        let app = &self.apps[key];
        let gang = app.gang.as_deref();
        let failing =
            app.state() == AppState::Failing || gang.is_some_and(|gang| gang.mode == GangMode::Failed);
        let state = if app.pods.is_empty() {
            if failing { AppState::Failed } else { AppState::Completing }
        } else if failing {
            AppState::Failing
        } else if app.started_at.is_some() {
            AppState::Running
        } else if app.rejection.is_some() {
            AppState::Rejected
        } else if gang.is_some_and(|gang| gang.timed_out) {
            AppState::Resuming
        } else {
            AppState::Accepted
        };
        match (state, app.finished_at) {
            (AppState::Completing, None) => {
                self.ended.push(Change::ApplicationGone(app.id().clone()));
                self.remove_app(key);
            }
            (AppState::Completing, Some(finished_at)) => {
                self.enter_state(key, state);
                let due = finished_at.min(self.now).checked_add(COMPLETING).unwrap_or(self.now);
                self.set_timer(due, Timer::Complete(key));
                self.apps[key].completes_at = due;
            }
            (AppState::Failed, _) => self.end_app(key, state),
            _ => self.enter_state(key, state),
        }
    }

    pub(super) fn complete_if_idle(&mut self, key: AppKey) {
        if self
            .apps
            .get(key)
            .is_some_and(|app| app.pods.is_empty() && !app.unassessed && app.completes_at <= self.now)
        {
            self.end_app(key, AppState::Completed);
        }
    }

    fn enter_state(&mut self, key: AppKey, state: AppState) {
        let app = &mut self.apps[key];
        if app.state_log.is_empty() {
            app.state_log.push((app.submitted_at, AppState::New));
        }
        let (since, last) = app.state_log[app.state_log.len() - 1];
        if last == state {
            return;
        }
        if state == AppState::Running && app.state_log.iter().all(|(_, state)| *state != AppState::Accepted) {
            app.state_log.push((since, AppState::Accepted));
        }
        if app.state_log.len() >= LONGEST_STATE_LOG {
            app.state_log.remove(LONGEST_STATE_LOG / 2);
        }
        let first_run = state == AppState::Running && app.state_log.iter().all(|(_, known)| *known != state);
        let at = app.started_at.filter(|_| first_run).unwrap_or(self.now);
        app.state_log.push((at.max(since), state));
    }

    fn end_app(&mut self, key: AppKey, state: AppState) {
        self.enter_state(key, state);
        self.ended.push(Change::Application(self.app_view(key).into()));
        self.remove_app(key);
    }

    fn remove_app(&mut self, key: AppKey) {
        let Some(app) = self.apps.remove(key) else { return };
        self.reasons.stalled_apps.remove(&key);
        let name = name_of(app.id());
        if let Some(namesakes) = self.app_keys.get_mut(&name) {
            namesakes.retain(|known| *known != key);
            if namesakes.is_empty() {
                self.app_keys.remove(&name);
            }
        }
    }
}
