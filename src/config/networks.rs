//! Sets of addresses, and the rules that are made of them.

use std::net::IpAddr;

use ipnet::IpNet;

use super::settings::{ALLOW, DENY};
use super::table::Layers;
use crate::error::Error;

/// Sorted, and none inside another, so that thousands cost little more than one.
#[derive(Clone, Debug)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub(super) fn new(networks: Vec<IpNet>) -> Self {
        let mut networks = IpNet::aggregate(&networks);
        networks.sort_unstable();
        Self(networks)
    }

    /// Whether it has no address.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An IPv4 address must not be mapped into IPv6.
    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|network| network.addr() <= address);
        self.0[..after].last().is_some_and(|network| network.contains(&address))
    }
}

/// The `allow` and `deny` of the server, a site or a prefix.
#[derive(Clone, Debug)]
pub struct AddressRule {
    /// Empty allows all.
    allow: Networks,
    deny: Networks,
}

impl AddressRule {
    /// `None` if it would admit everybody.
    pub(super) fn new(layers: &Layers) -> Result<Option<Self>, Error> {
        let (allow, deny) =
            (Networks::new(layers.list(&ALLOW)?), Networks::new(layers.list(&DENY)?));
        Ok((!allow.is_empty() || !deny.is_empty()).then_some(Self { allow, deny }))
    }

    pub(super) fn nobody() -> Self {
        let all = vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        Self { allow: Networks(Vec::new()), deny: Networks::new(all) }
    }

    /// To be denied counts more than to be allowed.
    #[inline]
    pub fn admits(&self, address: IpAddr) -> bool {
        !self.deny.contains(address) && (self.allow.is_empty() || self.allow.contains(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_agrees_with_its_networks_one_by_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut address = || match (random.bool(), random.u16(..) & 0xf0f3) {
                (true, bits) => IpAddr::from(
                    [bits.to_be_bytes(), [0; 2]].concat().first_chunk::<4>().copied().unwrap(),
                ),
                (false, bits) => IpAddr::from([bits, 0, 0, 0, 0, 0, 0, 0]),
            };
            let networks: Vec<_> =
                (2..18).map(|length| IpNet::new(address(), length).unwrap()).collect();
            let set = Networks::new(networks.clone());
            for address in std::iter::repeat_with(address).take(50) {
                assert_eq!(set.contains(address), networks.iter().any(|it| it.contains(&address)));
            }
        }
    }
}
