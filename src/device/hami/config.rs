//! A cluster's resource names and defaults, from HAMi's own ConfigMap.

use serde::Deserialize;

use crate::device::declared::Declarations;
use crate::device::volcano_vgpu::VgpuConfig;
use crate::yaml::{self, AnyCase};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceConfig {
    pub(super) nvidia: NvidiaConfig,
    pub(in crate::device) metax: MetaxConfig,
    pub(super) ascend_models: Vec<AscendModel>,
    /// Ascend nodes that do not say otherwise allow soft slices.
    pub(super) soft_ascend: bool,
    pub(super) cambricon: VendorConfig,
    /// The other vendors' blocks, each with its key.
    pub(in crate::device) vendors: Vec<(String, VendorConfig)>,
    /// These two come from ConfigMaps of their own.
    pub declared: Declarations,
    pub vgpu: VgpuConfig,
}

/// What HAMi's configuration renames of a vendor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VendorConfig {
    #[serde(rename = "commonWord")]
    pub model: Option<String>,
    #[serde(rename = "resourceCountName")]
    pub count: Option<String>,
    #[serde(rename = "resourceMemoryName")]
    pub memory: Option<String>,
    #[serde(rename = "resourceCoreName")]
    pub cores: Option<String>,
    pub memory_factor: u32,
    /// Where a vendor has these, the names above are those of its whole cards.
    resource_v_count_name: Option<String>,
    resource_v_memory_name: Option<String>,
}

impl VendorConfig {
    fn of_slices(self) -> Self {
        let given = |name: Option<String>| name.filter(|it| !it.is_empty());
        let (count, memory) = match given(self.resource_v_count_name.clone()) {
            Some(count) => (Some(count), self.resource_v_memory_name.clone()),
            None => (self.count.clone(), self.memory.clone()),
        };
        Self {
            count: given(count),
            memory: given(memory),
            cores: given(self.cores.clone()),
            ..self
        }
    }
}

/// The keys that are not listed concern the device plugin.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NvidiaConfig {
    pub resource_count_name: String,
    pub resource_memory_name: String,
    pub resource_memory_percentage_name: String,
    pub resource_core_name: String,
    pub resource_priority_name: String,
    pub default_memory: u32,
    pub default_cores: u32,
    #[serde(rename = "defaultGPUNum")]
    pub default_count: u64,
    pub gpu_core_policy: String,
    pub runtime_class_name: String,
    pub overwrite_env: bool,
    pub memory_factor: u32,
}

impl NvidiaConfig {
    pub const USUAL_COUNT_NAME: &str = "nvidia.com/gpu";
    /// What some distributions call the count.
    pub const OTHER_COUNT_NAME: &str = "nvidia.com/gpualloc";
}

impl Default for NvidiaConfig {
    fn default() -> Self {
        Self {
            resource_count_name: Self::USUAL_COUNT_NAME.into(),
            resource_memory_name: "nvidia.com/gpumem".into(),
            resource_memory_percentage_name: "nvidia.com/gpumem-percentage".into(),
            resource_core_name: "nvidia.com/gpucores".into(),
            resource_priority_name: "nvidia.com/priority".into(),
            default_memory: 0,
            default_cores: 0,
            default_count: 1,
            gpu_core_policy: String::new(),
            runtime_class_name: String::new(),
            overwrite_env: false,
            memory_factor: 1,
        }
    }
}

impl DeviceConfig {
    pub const USUAL_NAME: &str = "hami-scheduler-device";
    pub const KEY: &str = "device-config.yaml";

    pub fn parse(text: &str) -> Result<Self, yaml::Error> {
        #[derive(Default, Deserialize)]
        struct Document {
            nvidia: Option<AnyCase<NvidiaConfig>>,
            metax: Option<AnyCase<MetaxConfig>>,
            vnpus: Option<Vnpus>,
            cambricon: Option<AnyCase<VendorConfig>>,
            hygon: Option<AnyCase<VendorConfig>>,
            amd: Option<AnyCase<VendorConfig>>,
            biren: Option<AnyCase<VendorConfig>>,
            vastai: Option<AnyCase<VendorConfig>>,
            kunlun: Option<AnyCase<VendorConfig>>,
            iluvatars: Option<Vec<AnyCase<VendorConfig>>>,
        }
        /// A bare list up to v2.8.
        #[derive(Deserialize)]
        #[serde(
            untagged,
            rename_all_fields = "camelCase",
            expecting = "vnpus is neither a list of chips nor {hamiVnpuCore, configs}"
        )]
        enum Vnpus {
            List(Vec<AscendModel>),
            Block { hami_vnpu_core: Option<bool>, configs: Option<Vec<AscendModel>> },
        }

        let AnyCase(Document {
            nvidia,
            metax,
            vnpus,
            cambricon,
            hygon,
            amd,
            biren,
            vastai,
            kunlun,
            iluvatars,
        }) = yaml::parse(text)?;
        // Before vXPU, Kunlunxin's block named only its whole cards.
        let kunlun = kunlun.filter(|it| it.0.resource_v_count_name.is_some());
        let blocks = [
            ("hygon", hygon),
            ("amd", amd),
            ("biren", biren),
            ("vastai", vastai),
            ("kunlun", kunlun),
        ];
        let blocks = blocks
            .into_iter()
            .chain(iluvatars.into_iter().flatten().map(|it| ("iluvatars", Some(it))));
        let vendors: Vec<_> =
            blocks.filter_map(|(key, it)| Some((key.to_owned(), it?.0.of_slices()))).collect();
        let (soft_ascend, mut models) = match vnpus {
            Some(Vnpus::List(models)) => (false, models),
            Some(Vnpus::Block { hami_vnpu_core, configs }) => {
                (hami_vnpu_core == Some(true), configs.unwrap_or_default())
            }
            None => (false, Vec::new()),
        };
        if models.is_empty() {
            models = yaml::parse(include_str!("ascend_models.yaml"))?;
        }
        // The word becomes part of annotation keys, which the API server does not check on a Binding.
        let mut words = models
            .iter()
            .map(|it| &it.common_word)
            .chain(vendors.iter().filter_map(|it| it.1.model.as_ref()));
        if let Some(word) =
            words.find(|word| !crate::k8s::objects::is_name(word) || word.len() > 40)
        {
            return Err(yaml::Error {
                place: None,
                message: format!("{} is not a commonWord", crate::text::quoted(word)),
            });
        }
        let ascend_models = models.into_iter().map(AscendModel::completed).collect();
        Ok(Self {
            nvidia: nvidia.unwrap_or_default().0,
            metax: metax.unwrap_or_default().0,
            ascend_models,
            soft_ascend,
            cambricon: cambricon.unwrap_or_default().0.of_slices(),
            vendors,
            declared: Declarations::default(),
            vgpu: VgpuConfig::default(),
        })
    }

    /// The resources that ask for a part of an NVIDIA card, each with the amount that means all.
    pub(in crate::device) fn nvidia_slicing(&self) -> Vec<(String, u64)> {
        let nvidia = self.nvidia.clone();
        vec![
            (nvidia.resource_memory_name, 0),
            (nvidia.resource_memory_percentage_name, 100),
            (nvidia.resource_core_name, 100),
        ]
    }
}

impl Default for DeviceConfig {
    #[allow(clippy::expect_used, reason = "no input reaches it, and tests use the built-in models")]
    fn default() -> Self {
        Self::parse("").expect("the built-in models are valid")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MetaxConfig {
    pub resource_count_name: String,
    pub resource_v_count_name: String,
    pub resource_v_memory_name: String,
    pub resource_v_core_name: String,
}

impl Default for MetaxConfig {
    fn default() -> Self {
        Self {
            resource_count_name: "metax-tech.com/gpu".into(),
            resource_v_count_name: "metax-tech.com/sgpu".into(),
            resource_v_memory_name: "metax-tech.com/vmemory".into(),
            resource_v_core_name: "metax-tech.com/vcore".into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AscendModel {
    pub common_word: String,
    pub resource_name: String,
    pub resource_memory_name: String,
    pub resource_core_name: String,
    memory_allocatable: u32,
    pub memory_capacity: u32,
    pub memory_factor: u32,
    pub runtime_class_name: String,
    pub overwrite_env: bool,
    /// Chips are given only in whole modules of two.
    pub super_pod: bool,
    templates: Option<Vec<Template>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub(super) struct Template {
    pub name: String,
    pub memory: u32,
}

impl AscendModel {
    /// The smallest that holds this much.
    pub fn template_for(&self, mib: u32) -> Option<&Template> {
        self.templates
            .iter()
            .flatten()
            .filter(|template| template.memory >= mib)
            .min_by_key(|template| template.memory)
    }

    fn completed(mut self) -> Self {
        let names = [
            (&mut self.resource_name, ""),
            (&mut self.resource_memory_name, "-memory"),
            (&mut self.resource_core_name, "-core"),
        ];
        for (name, suffix) in names.into_iter().filter(|(name, _)| name.is_empty()) {
            *name = format!("huawei.com/{}{suffix}", self.common_word);
        }
        Self { memory_capacity: self.memory_capacity.max(self.memory_allocatable), ..self }
    }
}
