//! Who has the warehouse open, and the snapshots that each one holds.

use skep_storage::Roster;
pub(crate) use skep_storage::SessionId;
use skep_types::Result;

use crate::holds::{self, Hold};

pub(crate) struct Session {
    pub id: SessionId,
    /// Absent if nobody else can open the catalog.
    roster: Option<Box<dyn Roster>>,
}

impl Session {
    pub fn among(roster: Box<dyn Roster>) -> Self {
        Self { id: roster.id(), roster: Some(roster) }
    }

    pub fn alone() -> Self {
        Self { id: SessionId(std::process::id().into()), roster: None }
    }

    /// Whether cleaners in other processes can see this session's pins.
    pub fn can_pin(&self) -> bool {
        self.roster.as_ref().is_none_or(|roster| roster.is_registered())
    }

    pub fn publish(&self, held: &[Hold]) -> Result<()> {
        self.roster.as_ref().map_or(Ok(()), |roster| roster.publish(&holds::record(held)?))
    }

    pub fn is_alive(&self, id: SessionId) -> Result<bool> {
        match &self.roster {
            Some(roster) if id != self.id => Ok(roster.probe(id)?.is_some()),
            _ => Ok(id == self.id),
        }
    }

    /// The other live sessions and what they hold.
    pub fn others(&self) -> Result<Vec<(SessionId, Vec<Hold>)>> {
        let mut live = Vec::new();
        if let Some(roster) = &self.roster {
            for id in roster.others()? {
                live.extend(roster.probe(id)?.map(|record| (id, holds::parse(&record))));
            }
        }
        Ok(live)
    }
}
