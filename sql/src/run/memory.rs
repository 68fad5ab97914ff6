//! How DataFusion's operators share the memory limit.
//!
//! Each gets a fair share, and spills when it is refused more. But spilling takes some memory too: a
//! sort must hold one batch, and a merge a batch of two runs. So a little is never refused.
//! A sort's merge cannot spill, and may find the pool full of other sorts' rows, so it may always
//! have a thread's share.

use std::fmt;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

#[derive(Debug)]
pub(super) struct OperatorMemory {
    shares: FairSpillPool,
    thread_share_bytes: usize,
}

impl OperatorMemory {
    pub(super) fn new(budget_bytes: usize, threads: usize) -> Self {
        Self {
            shares: FairSpillPool::new(budget_bytes),
            thread_share_bytes: budget_bytes / threads,
        }
    }
}

impl fmt::Display for OperatorMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shares.fmt(f)
    }
}

impl MemoryPool for OperatorMemory {
    fn name(&self) -> &str {
        self.shares.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shares.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shares.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.shares.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.shares.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.shares.try_grow(reservation, additional).or_else(|refusal| {
            let is_merge = reservation.consumer().name().starts_with("ExternalSorterMerge");
            let floor_bytes = self.thread_share_bytes / if is_merge { 1 } else { 4 };
            let is_little = reservation.size() + additional <= floor_bytes;
            let is_first_batch = reservation.size() == 0 && reservation.consumer().can_spill();
            if !is_little && !is_first_batch {
                return Err(refusal);
            }
            self.grow(reservation, additional);
            Ok(())
        })
    }

    fn reserved(&self) -> usize {
        self.shares.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.shares.memory_limit()
    }
}
