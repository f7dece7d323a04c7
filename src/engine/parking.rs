//! Setting aside lines that cannot run, and waking them when something could help.
//!
//! Waking a demand costs nothing for the lines that were never reached: they stayed in order, and deciding
//! stops as soon as every demand of a ready line is blocked again.

use super::{
    Engine,
    lines::{Need, Spot},
    records::{DemandKey, LineKey, PodKey, QueueKey},
};

impl Engine {
    pub(super) fn move_line(&mut self, key: LineKey, spot: Spot) {
        let line = &mut self.lines[key];
        let (queue, demand) = (line.id.queue, &mut self.demands[line.id.demand]);
        let open = u32::from(!demand.blocked);
        if let Spot::Ready(rank) = std::mem::replace(&mut line.spot, spot) {
            self.queues[queue].ready_lines.remove(&rank);
            self.queues[demand.id.root].open_lines -= open;
            demand.ready_lines -= 1;
        }
        let parked = match &line.spot {
            Spot::Ready(rank) => {
                self.queues[queue].ready_lines.insert(rank.clone(), key);
                self.queues[demand.id.root].open_lines += open;
                demand.ready_lines += 1;
                None
            }
            Spot::UnderQueue(above) => Some(&mut self.queues[*above].parked),
            Spot::UnderDemand => Some(&mut demand.parked),
            Spot::Aside => None,
        };
        if let Some(parked) = parked {
            // Sweeping only when the list would grow keeps it in proportion to the live lines.
            if parked.len() == parked.capacity() {
                parked.retain(|&line| self.lines.contains_key(line));
                parked.sort_unstable();
                parked.dedup();
                parked.reserve(parked.len());
            }
            parked.push(key);
        }
        self.note_unranked(queue);
    }

    pub(super) fn make_ready(&mut self, key: LineKey) {
        if let Some(rank) = self.line_rank(key) {
            self.move_line(key, Spot::Ready(rank));
        }
    }

    fn unpark(&mut self, lines: Vec<LineKey>, from: &Spot) {
        for key in lines {
            if self.lines.get(key).is_some_and(|line| line.spot == *from) {
                self.make_ready(key);
            }
        }
    }

    pub(super) fn unpark_queue(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        queue.relieved = false;
        let parked = std::mem::take(&mut queue.parked);
        self.unpark(parked, &Spot::UnderQueue(key));
    }

    pub(super) fn unpark_demand(&mut self, key: DemandKey) {
        let parked = std::mem::take(&mut self.demands[key].parked);
        self.unpark(parked, &Spot::UnderDemand);
    }

    pub(super) fn block(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        if !std::mem::replace(&mut demand.blocked, true) {
            self.queues[demand.id.root].open_lines -= demand.ready_lines;
            self.blocked.insert(key);
            if let Need::Pod { shape, .. } = demand.id.need {
                self.fleet.park(shape);
            }
        }
    }

    pub(super) fn unblock(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        demand.diagnosis = None;
        if std::mem::replace(&mut demand.blocked, false) {
            self.queues[demand.id.root].open_lines += demand.ready_lines;
            self.blocked.remove(&key);
            self.unpark_demand(key);
        }
    }

    /// Notes that a queue and its ancestors hold less than they did.
    pub(super) fn relieve(&mut self, leaf: QueueKey) {
        self.note_unranked(leaf);
        self.prunable.push(leaf);
        for key in self.queues[leaf].path.clone() {
            self.note_relieved(key);
        }
    }

    pub(super) fn note_relieved(&mut self, key: QueueKey) {
        if !std::mem::replace(&mut self.queues[key].relieved, true) {
            self.relieved.push(key);
        }
    }

    /// Makes ready whatever the changes since the last call could help.
    pub(super) fn wake(&mut self) {
        for key in std::mem::take(&mut self.relieved) {
            let Some(queue) = self.queues.get_mut(key) else { continue };
            queue.hold.reopen(!queue.parked.is_empty());
            self.unpark_queue(key);
            self.reasons.outdate();
            self.preemption.recheck_plans();
        }

        if std::mem::take(&mut self.fixture_left) {
            for demand in self.demands.values_mut() {
                demand.feasible.take_if(|feasible| !*feasible);
            }
        }
        let mut openings = self.fleet.take_openings();
        if openings.regroup {
            self.reshape_pods();
        }
        if self.reopen_node_holds(&openings) {
            openings.shapes.extend(self.fleet.take_openings().shapes);
        } else if openings.shapes.is_empty()
            && openings.freed.is_empty()
            && !openings.reshaped
            && !openings.other
        {
            return;
        }
        self.reasons.outdate();
        self.preemption.recheck_plans();
        if openings.reshaped {
            self.follow_capacity();
            self.published.overlaps = None;
        }
        if openings.reshaped || openings.other {
            for demand in self.demands.values_mut() {
                (demand.feasible, demand.diagnosis) = (None, None);
            }
        }
        let of_shapes = openings.shapes.iter().filter_map(|shape| self.shape_demands.get(shape)).flatten();
        let is_gang = |key: &&DemandKey| matches!(self.demands[**key].id.need, Need::Gang(_));
        let woken: Vec<DemandKey> = of_shapes.chain(self.blocked.iter().filter(is_gang)).copied().collect();
        woken.into_iter().for_each(|key| self.unblock(key));
    }

    /// Some term has begun to read a label that shapes left out, so pods that shared a shape may differ now.
    fn reshape_pods(&mut self) {
        let mut pods: Vec<PodKey> =
            self.pods.iter().filter(|(_, record)| record.shape.is_some()).map(|(key, _)| key).collect();
        self.sort_oldest_first(&mut pods);
        pods.iter().for_each(|&key| self.leave_line(key));
        pods.iter().for_each(|&key| self.drop_shape(key));
        pods.into_iter().for_each(|key| self.join_line(key));
    }
}
