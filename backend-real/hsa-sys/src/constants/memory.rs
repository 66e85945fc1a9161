//! The enumerations of regions, pools, copies and virtual memory.

constants! {
    /// Read and write permission.
    hsa_access_permission_t: u32 {
        HSA_ACCESS_PERMISSION_NONE = 0,
        HSA_ACCESS_PERMISSION_RO = 1,
        HSA_ACCESS_PERMISSION_WO = 2,
        HSA_ACCESS_PERMISSION_RW = 3,
    }
    /// A region's segment.
    hsa_region_segment_t: u32 {
        HSA_REGION_SEGMENT_GLOBAL = 0,
        HSA_REGION_SEGMENT_READONLY = 1,
        HSA_REGION_SEGMENT_PRIVATE = 2,
        HSA_REGION_SEGMENT_GROUP = 3,
        HSA_REGION_SEGMENT_KERNARG = 4,
    }
    /// Bits of a global region.
    hsa_region_global_flag_t: u32 {
        HSA_REGION_GLOBAL_FLAG_KERNARG = 1,
        HSA_REGION_GLOBAL_FLAG_FINE_GRAINED = 2,
        HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED = 4,
        HSA_REGION_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED = 8,
    }
    /// Attributes of a region, with AMD's.
    hsa_region_info_t: u32 {
        HSA_REGION_INFO_SEGMENT = 0,
        HSA_REGION_INFO_GLOBAL_FLAGS = 1,
        HSA_REGION_INFO_SIZE = 2,
        HSA_REGION_INFO_ALLOC_MAX_SIZE = 4,
        HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED = 5,
        HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE = 6,
        HSA_REGION_INFO_RUNTIME_ALLOC_ALIGNMENT = 7,
        HSA_REGION_INFO_ALLOC_MAX_PRIVATE_WORKGROUP_SIZE = 8,
        HSA_AMD_REGION_INFO_HOST_ACCESSIBLE = 0xA000,
        HSA_AMD_REGION_INFO_BASE = 0xA001,
        HSA_AMD_REGION_INFO_BUS_WIDTH = 0xA002,
        HSA_AMD_REGION_INFO_MAX_CLOCK_FREQUENCY = 0xA003,
    }
    /// Whether an agent's fine-grained memory is coherent.
    hsa_amd_coherency_type_t: u32 {
        HSA_AMD_COHERENCY_TYPE_COHERENT = 0,
        HSA_AMD_COHERENCY_TYPE_NONCOHERENT = 1,
    }
    /// A pool's segment.
    hsa_amd_segment_t: u32 {
        HSA_AMD_SEGMENT_GLOBAL = 0,
        HSA_AMD_SEGMENT_READONLY = 1,
        HSA_AMD_SEGMENT_PRIVATE = 2,
        HSA_AMD_SEGMENT_GROUP = 3,
    }
    /// Bits of a global pool.
    hsa_amd_memory_pool_global_flag_t: u32 {
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1,
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED = 2,
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4,
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED = 8,
    }
    /// Where a pool's memory is.
    hsa_amd_memory_pool_location_t: u32 {
        HSA_AMD_MEMORY_POOL_LOCATION_CPU = 0,
        HSA_AMD_MEMORY_POOL_LOCATION_GPU = 1,
    }
    /// Attributes of a pool.
    hsa_amd_memory_pool_info_t: u32 {
        HSA_AMD_MEMORY_POOL_INFO_SEGMENT = 0,
        HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS = 1,
        HSA_AMD_MEMORY_POOL_INFO_SIZE = 2,
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED = 5,
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE = 6,
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT = 7,
        HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL = 15,
        HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE = 16,
        HSA_AMD_MEMORY_POOL_INFO_LOCATION = 17,
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE = 18,
    }
    /// Bits for allocating from a pool.
    hsa_amd_memory_pool_flag_t: u32 {
        HSA_AMD_MEMORY_POOL_STANDARD_FLAG = 0,
        HSA_AMD_MEMORY_POOL_PCIE_FLAG = 1,
        HSA_AMD_MEMORY_POOL_CONTIGUOUS_FLAG = 2,
        HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG = 4,
    }
    /// Whether an agent can reach a pool.
    hsa_amd_memory_pool_access_t: u32 {
        HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED = 0,
        HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT = 1,
        HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT = 2,
    }
    /// Attributes of the way from an agent to a pool.
    hsa_amd_agent_memory_pool_info_t: u32 {
        HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS = 0,
        HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS = 1,
        HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO = 2,
    }
    /// Kinds of link.
    hsa_amd_link_info_type_t: u32 {
        HSA_AMD_LINK_INFO_TYPE_HYPERTRANSPORT = 0,
        HSA_AMD_LINK_INFO_TYPE_QPI = 1,
        HSA_AMD_LINK_INFO_TYPE_PCIE = 2,
        HSA_AMD_LINK_INFO_TYPE_INFINBAND = 3,
        HSA_AMD_LINK_INFO_TYPE_XGMI = 4,
    }
    /// The direction of a rectangular copy.
    hsa_amd_copy_direction_t: u32 {
        hsaHostToHost = 0,
        hsaHostToDevice = 1,
        hsaDeviceToHost = 2,
        hsaDeviceToDevice = 3,
    }
    /// One bit for each copy engine.
    hsa_amd_sdma_engine_id_t: u32 {
        HSA_AMD_SDMA_ENGINE_0 = 0x1,
        HSA_AMD_SDMA_ENGINE_1 = 0x2,
        HSA_AMD_SDMA_ENGINE_2 = 0x4,
        HSA_AMD_SDMA_ENGINE_3 = 0x8,
        HSA_AMD_SDMA_ENGINE_4 = 0x10,
        HSA_AMD_SDMA_ENGINE_5 = 0x20,
        HSA_AMD_SDMA_ENGINE_6 = 0x40,
        HSA_AMD_SDMA_ENGINE_7 = 0x80,
        HSA_AMD_SDMA_ENGINE_8 = 0x100,
        HSA_AMD_SDMA_ENGINE_9 = 0x200,
        HSA_AMD_SDMA_ENGINE_10 = 0x400,
        HSA_AMD_SDMA_ENGINE_11 = 0x800,
        HSA_AMD_SDMA_ENGINE_12 = 0x1000,
        HSA_AMD_SDMA_ENGINE_13 = 0x2000,
        HSA_AMD_SDMA_ENGINE_14 = 0x4000,
        HSA_AMD_SDMA_ENGINE_15 = 0x8000,
    }
    /// Where the memory behind a pointer came from.
    hsa_amd_pointer_type_t: u32 {
        HSA_EXT_POINTER_TYPE_UNKNOWN = 0,
        HSA_EXT_POINTER_TYPE_HSA = 1,
        HSA_EXT_POINTER_TYPE_LOCKED = 2,
        HSA_EXT_POINTER_TYPE_GRAPHICS = 3,
        HSA_EXT_POINTER_TYPE_IPC = 4,
        HSA_EXT_POINTER_TYPE_RESERVED_ADDR = 5,
        HSA_EXT_POINTER_TYPE_HSA_VMEM = 6,
    }
    /// Whether the backing of virtual memory is pinned.
    hsa_amd_memory_type_t: u32 {
        MEMORY_TYPE_NONE = 0,
        MEMORY_TYPE_PINNED = 1,
    }
    /// The granularity of shared virtual memory.
    hsa_amd_svm_model_t: u32 {
        HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED = 0,
        HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED = 1,
        HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE = 2,
    }
    /// Attributes of shared virtual memory. Calls take them as 64 bits.
    hsa_amd_svm_attribute_t: u64 {
        HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG = 0,
        HSA_AMD_SVM_ATTRIB_READ_ONLY = 1,
        HSA_AMD_SVM_ATTRIB_HIVE_LOCAL = 2,
        HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY = 3,
        HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION = 4,
        HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION = 5,
        HSA_AMD_SVM_ATTRIB_READ_MOSTLY = 6,
        HSA_AMD_SVM_ATTRIB_GPU_EXEC = 7,
        HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE = 0x200,
        HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE = 0x201,
        HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS = 0x202,
        HSA_AMD_SVM_ATTRIB_ACCESS_QUERY = 0x203,
    }
    /// Shapes of image.
    hsa_ext_image_geometry_t: u32 {
        HSA_EXT_IMAGE_GEOMETRY_1D = 0,
        HSA_EXT_IMAGE_GEOMETRY_2D = 1,
        HSA_EXT_IMAGE_GEOMETRY_3D = 2,
        HSA_EXT_IMAGE_GEOMETRY_1DA = 3,
        HSA_EXT_IMAGE_GEOMETRY_2DA = 4,
        HSA_EXT_IMAGE_GEOMETRY_1DB = 5,
        HSA_EXT_IMAGE_GEOMETRY_2DDEPTH = 6,
        HSA_EXT_IMAGE_GEOMETRY_2DADEPTH = 7,
    }
    /// How an image is laid out.
    hsa_ext_image_data_layout_t: u32 {
        HSA_EXT_IMAGE_DATA_LAYOUT_OPAQUE = 0,
        HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR = 1,
    }
}
