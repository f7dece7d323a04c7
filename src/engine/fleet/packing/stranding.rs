//! How many of a node's free accelerators the cluster's pods could not use.
//!
//! This is the measure of fragmentation gradient descent (Weng et al., USENIX ATC 2023) for whole devices.
//! For each size that does not fit a node, all its free accelerators are stranded, and the sizes are weighted
//! by how common they are.

use smallvec::SmallVec;

use crate::model::{ResourceName, Resources};

/// What a pod asks for or a node has free, in the resources that decide whether accelerators can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amounts {
    millicores: i32,
    mebibytes: i32,
    /// One for each of the partition's accelerators.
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

    /// How much more is stranded once a request is taken from `free`, which covers it. It may be negative.
    pub fn stranded_by(&self, request: &Amounts, free: &Amounts) -> i64 {
        let (cpu, memory) = (free.millicores, free.mebibytes);
        let change = |((sizes, free), taken): ((&Sizes, &i32), &i32)| {
            sizes.stranded(cpu - request.millicores, memory - request.mebibytes, free - taken)
                - sizes.stranded(cpu, memory, *free)
        };
        self.0.iter().zip(&free.devices).zip(&request.devices).map(change).sum()
    }
}
