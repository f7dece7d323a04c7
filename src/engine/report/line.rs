//! The waiting pods, of any queue, that may get room before one of them does. A remedy has to cover those.

use crate::{
    engine::{
        keys::{AppKey, PodKey},
        pending::{Branch, Bucket, BucketId, Position, Rank},
        plan::reserve::{Reservation, Reservations},
        queues::Demand,
        state::State,
    },
    model::{Resources, config::AppOrder},
};

pub struct Line<'a> {
    state: &'a State,
    reservations: &'a Reservations,
    pub bucket: &'a Bucket,
    app: AppKey,
    rank: Rank,
    position: Position,
}

/// Some waiting pods, and what they ask for.
#[derive(Clone, Default)]
pub struct Ahead {
    pub pods: usize,
    pub demand: Demand,
}

impl<'a> Line<'a> {
    /// `None` for a pod that is not being tried.
    pub fn of(state: &'a State, reservations: &'a Reservations, key: PodKey) -> Option<Self> {
        let State { pending, queues, workloads, .. } = state;
        let (bucket, app) = (&pending[pending.bucket_of(key)?], workloads.pods()[key].app?);
        let app_rank = &workloads.apps()[app].rank;
        let (id, _) = bucket.apps.get(app_rank)?.pods.iter().find(|(_, pod)| *pod == key)?;
        let (rank, position) =
            (bucket.rank_of(queues, app_rank, id), bucket.position(queues, Some(app_rank)));
        Some(Self { state, reservations, bucket, app, rank, position })
    }

    /// The buckets of the jobs whose reserved quota this pod has to heed.
    pub fn reserving(&self) -> Vec<&'a BucketId> {
        let State { pending, queues, .. } = self.state;
        let binding = self.reservations.binding(queues, &self.bucket.id.account);
        binding.filter_map(|it| pending.bucket_of(it.pod)).map(|key| &pending[key].id).collect()
    }

    /// For each application in a bucket: how many of its pods there are ahead now, and their number.
    fn by_app<'b>(&'b self, bucket: &'b Bucket) -> impl Iterator<Item = (AppKey, usize, usize)> {
        let queues = &self.state.queues;
        let is_own_branch = Branch::of(&bucket.id.account) == Branch::of(&self.bucket.id.account);
        let mut may_precede = true;
        bucket.apps.iter().map(move |(rank, of_app)| {
            let ahead = if is_own_branch {
                of_app.pods.partition_point(|(id, _)| bucket.rank_of(queues, rank, id) < self.rank)
            } else {
                may_precede = may_precede && bucket.position(queues, Some(rank)).precedes(&self.position);
                of_app.pods.len() * usize::from(may_precede)
            };
            (of_app.app, ahead, of_app.pods.len())
        })
    }

    /// The pods of some buckets that may go first. Each pod that starts changes the shares of its queue and
    /// its application, so if any is ahead, so may be all that are ordered by shares.
    pub fn ahead(&self, is_rival: impl Fn(&Bucket) -> bool) -> Ahead {
        let State { pending, queues, .. } = self.state;
        let own_branch = Branch::of(&self.bucket.id.account);
        let is_fair = queues[own_branch.queue].policy.order == AppOrder::Fair;
        let reserves_first = |it: &Reservation| {
            it.app != self.app
                && it.position.precedes(&self.position)
                && pending.bucket_of(it.pod).is_some_and(|key| is_rival(&pending[key]))
        };
        let (mut all, mut is_any_ahead) = (Ahead::default(), self.reservations.all().any(reserves_first));
        for (_, bucket) in pending.iter().filter(|(_, bucket)| is_rival(bucket)) {
            let is_own_branch = Branch::of(&bucket.id.account) == own_branch;
            for (app, ahead, pods) in
                self.by_app(bucket).filter(|(app, ..)| !bucket.is_gang() || *app != self.app)
            {
                is_any_ahead |= ahead > 0;
                let may_overtake = !is_own_branch || (is_fair && app != self.app);
                match if may_overtake { pods } else { ahead } {
                    0 => {}
                    count => self.add(&mut all, bucket, app, count),
                }
            }
        }
        if is_any_ahead { all } else { Ahead::default() }
    }

    fn add(&self, ahead: &mut Ahead, bucket: &Bucket, app: AppKey, pods: usize) {
        let mut request = [&bucket.request, &bucket.possible].into_iter().sum::<Resources>();
        if bucket.is_gang() {
            request.raise_to(&self.state.workloads.apps()[app].pending);
        } else {
            request = request.times(pods as u32);
        }
        ahead.pods += pods;
        ahead.demand.add(&request, (bucket.id.starts_app && app != self.app).into());
    }
}
