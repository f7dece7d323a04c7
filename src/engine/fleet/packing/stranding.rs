//! How many of a node's free accelerators the cluster's pods could not use.
//!
//! This is the measure of fragmentation gradient descent (Weng et al., USENIX ATC 2023).
//! For each size that does not fit a node, all its free accelerators are stranded, and so is the rest of each
//! shared device that is too small for it. The sizes are weighted by how common they are.

use smallvec::SmallVec;

use crate::model::{ResourceName, Resources};

/// What a pod asks for or a node has free, in the resources that decide whether accelerators can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amounts {
    millicores: i32,
    mebibytes: i32,
    /// In thousandths, one for each of the partition's accelerators.
    devices: SmallVec<[i32; 4]>,
}

impl Amounts {
    pub fn new(accelerators: &[ResourceName], amount: impl Fn(&ResourceName) -> i128) -> Self {
        let narrow = |amount: i128| amount.clamp(0, i32::MAX.into()) as i32;
        Self {
            millicores: narrow(amount(&ResourceName::Cpu)),
            mebibytes: narrow(amount(&ResourceName::Memory) >> 20),
            devices: accelerators.iter().map(|name| narrow(amount(name))).collect(),
        }
    }

    /// `None` for a request without accelerators.
    pub fn of_request(accelerators: &[ResourceName], request: &Resources) -> Option<Self> {
        Some(Self::new(accelerators, |name| request.get(name))).filter(Self::has_devices)
    }

    pub fn devices(&self) -> &[i32] {
        &self.devices
    }

    pub fn has_devices(&self) -> bool {
        self.devices.iter().any(|count| *count > 0)
    }

    #[inline]
    pub fn covers(&self, request: &Self) -> bool {
        self.millicores >= request.millicores
            && self.mebibytes >= request.mebibytes
            && self.devices.iter().zip(&request.devices).all(|(free, wanted)| free >= wanted)
    }
}

const WHOLE: i32 = 1000;
/// The score of a node that seems unable to take a request. Only the filters can tell for sure.
const UNFIT: i64 = i64::MAX / 4;

/// What is left of each of a node's partly taken devices, with the index of its accelerator. Sorted.
pub type Remainders = SmallVec<[(u16, i32); 4]>;

/// The sum of the weights of a mix, which keeps every sum of them within 32 bits.
const TOTAL_WEIGHT: i64 = 1 << 24;

/// For each accelerator, the sizes that ask for it.
#[derive(Clone)]
pub struct SizeMix(Vec<Sizes>);

/// A column for each field, so that many sizes are compared in one instruction.
#[derive(Clone, Default)]
struct Sizes {
    millicores: Vec<i32>,
    mebibytes: Vec<i32>,
    devices: Vec<i32>,
    weights: Vec<i32>,
}

impl Sizes {
    /// The weight of the sizes that do not fit, times the devices that they leave idle.
    #[inline]
    fn stranded(&self, millicores: i32, mebibytes: i32, devices: i32) -> i64 {
        if devices == 0 {
            return 0;
        }
        let sizes = self.millicores.iter().zip(&self.mebibytes).zip(&self.devices).zip(&self.weights);
        let unfit = sizes.map(|(((cpu, memory), count), weight)| {
            weight & -i32::from((*cpu > millicores) | (*memory > mebibytes) | (*count > devices))
        });
        i64::from(unfit.sum::<i32>()) * i64::from(devices)
    }
}

impl SizeMix {
    pub fn new(accelerators: usize, weights: &[(&Amounts, i64)]) -> Self {
        let total: i64 = weights.iter().map(|(_, weight)| weight).sum();
        let mut mix = vec![Sizes::default(); accelerators];
        for (size, weight) in weights {
            for (sizes, count) in mix.iter_mut().zip(&size.devices).filter(|(_, count)| **count > 0) {
                sizes.millicores.push(size.millicores);
                sizes.mebibytes.push(size.mebibytes);
                sizes.devices.push(*count);
                sizes.weights.push((weight * TOTAL_WEIGHT / total) as i32);
            }
        }
        Self(mix)
    }

    /// How much more is stranded once a request is taken from `free`, which covers it. It may be negative. For a
    /// share, it comes with what is left of the device that is best taken.
    pub fn stranded_by(
        &self,
        request: &Amounts,
        free: &Amounts,
        remainders: &Remainders,
    ) -> (i64, Option<i32>) {
        let (cpu, memory) = (free.millicores, free.mebibytes);
        let (mut total, mut best_device) = (0, None);
        for (index, ((sizes, free), &taken)) in
            (0..).zip(self.0.iter().zip(&free.devices).zip(&request.devices))
        {
            let after =
                |devices| sizes.stranded(cpu - request.millicores, memory - request.mebibytes, devices);
            let parts = || remainders.iter().filter(|(of, _)| *of == index).map(|(_, left)| *left);
            let whole = (free - parts().sum::<i32>()).max(0);
            total += parts().map(|left| after(left) - sizes.stranded(cpu, memory, left)).sum::<i64>()
                - sizes.stranded(cpu, memory, whole);
            if taken == 0 || taken >= WHOLE {
                total += if taken <= whole { after(whole - taken) } else { UNFIT / self.0.len() as i64 };
                continue;
            }
            let untouched = after(whole);
            let of_parts = parts()
                .filter(|left| *left >= taken)
                .map(|left| (untouched + after(left - taken) - after(left), left));
            let of_whole = (whole >= WHOLE).then(|| (after(whole - WHOLE) + after(WHOLE - taken), WHOLE));
            let best = of_parts.chain(of_whole).min();
            total += best.map_or(UNFIT / self.0.len() as i64, |(stranded, _)| stranded);
            best_device = best_device.or(best.map(|(_, left)| left));
        }
        (total, best_device)
    }
}
