//! Groups of connected values that have no block, each with the work that it would take.
//!
//! Following all such neighbours for each choice would take quadratic time. So clusters are only
//! ever joined, as in the paper. A value that leaves takes its work along, but splits nothing.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::ValueId;

type ClusterId = u64;

#[derive(Default)]
struct Cluster {
    members: FxHashSet<ValueId>,
    work: f64,
}

struct Membership {
    cluster: ClusterId,
    work: f64,
}

#[derive(Default)]
pub(super) struct Clusters {
    all: FxHashMap<ClusterId, Cluster>,
    memberships: FxHashMap<ValueId, Membership>,
    made: ClusterId,
}

impl Clusters {
    fn among(&self, values: &[ValueId]) -> SmallVec<[ClusterId; 8]> {
        let memberships = values.iter().filter_map(|value| self.memberships.get(value));
        let mut clusters: SmallVec<_> = memberships.map(|membership| membership.cluster).collect();
        clusters.sort_unstable();
        clusters.dedup();
        clusters
    }

    /// The work of all clusters that these values are in.
    pub(super) fn work_around(&self, values: &[ValueId]) -> f64 {
        self.among(values).iter().map(|cluster| self.all[cluster].work).sum()
    }

    /// Adds a value, which joins the clusters of its neighbours. The smaller ones move.
    pub(super) fn add(&mut self, value: ValueId, work: f64, neighbours: &[ValueId]) {
        let joined = self.among(neighbours);
        let largest = joined.iter().copied().max_by_key(|id| self.all[id].members.len());
        let id = largest.unwrap_or_else(|| {
            self.made += 1;
            self.made
        });
        let mut cluster = self.all.remove(&id).unwrap_or_default();
        for other in joined.iter().filter_map(|other| self.all.remove(other)) {
            for member in &other.members {
                self.memberships.entry(*member).and_modify(|membership| membership.cluster = id);
            }
            cluster.members.extend(other.members);
            cluster.work += other.work;
        }
        cluster.members.insert(value);
        cluster.work += work;
        self.all.insert(id, cluster);
        self.memberships.insert(value, Membership { cluster: id, work });
    }

    pub(super) fn remove(&mut self, value: ValueId) {
        let Some(Membership { cluster: id, work }) = self.memberships.remove(&value) else {
            return;
        };
        let cluster = self.all.get_mut(&id).expect("a member's cluster is listed");
        cluster.members.remove(&value);
        cluster.work = (cluster.work - work).max(0.0);
        if cluster.members.is_empty() {
            self.all.remove(&id);
        }
    }
}
