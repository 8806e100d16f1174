//! What one party keeps between calls: its seeds, and a pool of transfers that it hands out once.

use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::memory::copy;
use veilmatch_base::{Link, Nonce, Result, Secret, ensure};
use veilmatch_kernels::Backend;
use veilmatch_os::Process;

use crate::extension::Extension;
use crate::ferret;
use crate::keys::Keys;
use crate::messages::{Call, Hello};

/// Up to so many transfers come from the extension, as Ferret's first inputs would cost as much.
const MOST_EXTENDED: usize = 2 * ferret::INPUTS;

/// Either party's end.
pub struct Session {
    name: Digest,
    process: Process,
    calls: u64,
    in_call: bool,
    pub keys: Keys,
    extension: Extension,
    extended: usize,
    /// For Ferret's next round.
    inputs: Option<Secret<u128>>,
    pool: Secret<u128>,
    used: usize,
}

impl Session {
    pub async fn start(peer: &mut Link<'_>, backend: Backend, sender: bool) -> Result<Self> {
        let own = Nonce::fresh();
        peer.send(&Hello { sender, nonce: own }).await?;
        let theirs: Hello = peer.receive().await?;
        ensure!(
            theirs.sender != sender,
            Protocol,
            "both parties took the same role in oblivious transfer; one must send, and one receive"
        );
        let nonces = if sender { [own, theirs.nonce] } else { [theirs.nonce, own] };
        let name = digest("veilmatch oblivious transfer session", &nonces);
        Ok(Self {
            name,
            process: Process::current(),
            calls: 0,
            in_call: false,
            keys: Keys { backend, last: bytemuck::pod_read_unaligned(&name[..16]) },
            extension: Extension::start(peer, backend, &name, sender).await?,
            extended: 0,
            inputs: None,
            pool: Secret::zeroed(0),
            used: 0,
        })
    }

    /// Only the sender has one.
    pub fn offset(&self) -> Option<u128> {
        self.extension.offset()
    }

    /// Opens a call that takes so many `transfers`, if the peer has `asked` for the same. Parties
    /// that are out of step would get random results, so no call opens until this one has ended.
    pub async fn begin(
        &mut self,
        peer: &mut Link<'_>,
        asked: String,
        transfers: usize,
    ) -> Result<()> {
        ensure!(
            self.process.is_current(),
            Usage,
            "this session of oblivious transfer belongs to the process that started it; start another"
        );
        ensure!(
            !self.in_call,
            Usage,
            "an earlier call on this session of oblivious transfer was cut short; start another"
        );
        let own = Call { session: self.name, number: self.calls, asked };
        peer.send(&own).await?;
        let theirs: Call = peer.receive().await?;
        ensure!(
            (theirs.session, theirs.number) == (own.session, own.number),
            Protocol,
            "the parties are in different sessions of oblivious transfer, or out of step; start another"
        );
        ensure!(
            theirs.asked == own.asked,
            Protocol,
            "this party asked for {}, and its peer for {:.200}",
            own.asked,
            theirs.asked.escape_debug().to_string()
        );
        (self.in_call, self.calls) = (true, self.calls + 1);

        let lacking = transfers.saturating_sub(self.pool.len() - self.used);
        if lacking > 0 && self.inputs.is_none() && lacking <= MOST_EXTENDED - self.extended {
            self.extended += lacking;
            let more = self.extension.extend(peer, self.keys.backend, lacking).await?;
            (self.pool, self.used) = (Secret::concat([&self.pool[self.used..], &more]), 0);
        }
        Ok(())
    }

    pub fn end(&mut self) {
        self.in_call = false;
    }

    /// Fills `transfers` with the next ones.
    pub async fn take(&mut self, peer: &mut Link<'_>, mut transfers: &mut [u128]) -> Result<()> {
        while !transfers.is_empty() {
            if self.used == self.pool.len() {
                self.refill(peer).await?;
            }
            let len = transfers.len().min(self.pool.len() - self.used);
            let part = transfers.split_off_mut(..len).expect("it is no longer than they are");
            copy(part, &self.pool[self.used..][..len]);
            self.used += len;
        }
        Ok(())
    }

    pub async fn correlated(&mut self, peer: &mut Link<'_>, count: usize) -> Result<Secret<u128>> {
        ensure!(count <= 1 << 28, Limit, "one call makes at most 2^28 transfers, not {count}");
        self.begin(peer, format!("{count} transfers"), count).await?;
        let mut transfers = Secret::zeroed(count);
        self.take(peer, &mut transfers).await?;
        self.end();
        Ok(transfers)
    }

    async fn refill(&mut self, peer: &mut Link<'_>) -> Result<()> {
        let inputs = match self.inputs.take() {
            Some(inputs) => inputs,
            None => {
                (self.pool, self.used) = (Secret::zeroed(ferret::OUTPUTS), ferret::OUTPUTS);
                self.extension.extend(peer, self.keys.backend, ferret::INPUTS).await?
            }
        };
        let offset = self.offset();
        ferret::round(peer, &mut self.keys, offset, inputs, &mut self.pool).await?;
        self.inputs = Some(Secret::concat([&self.pool[..ferret::INPUTS]]));
        self.used = ferret::INPUTS;
        Ok(())
    }
}
