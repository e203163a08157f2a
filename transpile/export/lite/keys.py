"""The sections, keys and values of a Lite configuration: one table for the writer and the checker.

docs/lite.md names the sources.
"""

from __future__ import annotations

import enum
from collections.abc import Container

CONVERTER, RUNTIME = "the converter", "Lite's runtime"
"""The two programs that read such a file, each with a parser of its own."""

INIT, BUILD, CONTEXT = "acl_init_options", "acl_build_options", "ascend_context"
GLOBAL, SESSION, GRAPH = "ge_global_options", "ge_session_options", "ge_graph_options"
OLDER = "acl_option_cfg_param"
OFFLINE, ONLINE = (INIT, BUILD, CONTEXT), (GLOBAL, SESSION, GRAPH)

PRECISION, PRECISION_V2 = "ge.exec.precision_mode", "ge.exec.precision_mode_v2"
MIXLIST, OP_MODES = "ge.exec.modify_mixlist", "ge.exec.op_precision_mode"
BUCKETS = "ge.dynamicDims"
MOST_BUCKETS = 100


class Kind(enum.Enum):
    TEXT = enum.auto()
    INTEGER = enum.auto()
    SHAPES = enum.auto()
    BUCKETS = enum.auto()
    GRAPH_KEY = enum.auto()
    PLUGINS = enum.auto()
    TRIPLES = enum.auto()
    FILE = enum.auto()
    MIXLIST = enum.auto()
    SWITCHES = enum.auto()
    OP_MODES = enum.auto()


Values = Kind | tuple[str, ...]
FILES = (Kind.FILE, Kind.MIXLIST, Kind.SWITCHES, Kind.OP_MODES)


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _all(names: str, values: Values = Kind.TEXT) -> dict[str, Values]:
    return dict.fromkeys(names.split(), values)


MIXED = _words("allow_mix_precision_fp16 allow_mix_precision allow_mix_precision_bf16")
MIXED_V2 = _words("mixed_float16 mixed_bfloat16 mixed_hif8")
PLUGINS = _words(
    "All None FlashAttention LayerNormV3 GeGluV2 GroupNormSilu FFN AddLayerNorm MatMulAllReduce"
    " BatchMatmulToMatmul KVCache FlashAttentionAntiquant"
)
_PRECISIONS = MIXED + _words(
    "force_fp16 force_fp32 must_keep_origin_dtype cube_fp16in_fp32out allow_fp32_to_fp16"
    " allow_fp32_to_bf16"
)
_BIT, _TRUTH, _SWITCH = _words("0 1"), _words("true false"), _words("on off")
_MODES = _words("high_performance high_precision high_performance_for_all high_precision_for_all")
_FORMATS = _words("ND NCHW NHWC CHWN NC1HWC0 NHWC1C0 NCDHW NDHWC")
_BUFFERS = _words("l2_optimize l1_optimize l1_and_l2_optimize off_optimize")
_DTYPES = _words(
    "FP32 FP16 UINT8 INT8 UINT16 INT16 UINT32 INT32 UINT64 INT64 DOUBLE HIF8 FP8E5M2 FP8E4M3FN"
)
_ACL, _GE = (INIT, BUILD), (SESSION, GRAPH, GLOBAL)
_PROCESS = (GLOBAL, SESSION, GRAPH)

# Each row is the sections that take some keys. The writer uses the first that suits its file.
_TABLE: list[tuple[tuple[str, ...], dict[str, Values]]] = [
    # Shapes
    ((BUILD,), {"input_shape": Kind.SHAPES, "input_format": _FORMATS}),
    ((BUILD,), _all("input_shape_range ge.dynamicBatchSize ge.dynamicImageSize")),
    ((BUILD, GRAPH, SESSION), {BUCKETS: Kind.BUCKETS}),
    ((GRAPH, SESSION), {"ge.inputShape": Kind.SHAPES, "ge.dynamicNodeType": _BIT}),
    # Precision
    (
        (*_ACL, GRAPH, SESSION, GLOBAL),
        {
            PRECISION: _PRECISIONS,
            PRECISION_V2: _words("origin fp16 cube_fp16in_fp32out cube_hif8") + MIXED_V2,
            MIXLIST: Kind.MIXLIST,
        },
    ),
    ((*_ACL, *_PROCESS), _all("ge.exec.allow_hf32")),
    ((BUILD, *_GE), {"ge.customizeDtypes": Kind.FILE}),
    # Operators
    ((INIT, *_PROCESS), {"ge.deterministic": _BIT, "ge.opSelectImplmode": _MODES}),
    ((INIT, *_PROCESS), _all("ge.optypelistForImplmode")),
    ((BUILD, INIT, *_PROCESS), {OP_MODES: Kind.OP_MODES}),
    ((*_ACL, *_GE), {"ge.opDebugLevel": _words("0 1 2 3 4")}),
    (_GE, {"ge.exec.formatMode": _BIT}),
    # Fusion
    ((INIT, *_GE), {"ge.fusionSwitchFile": Kind.SWITCHES}),
    ((CONTEXT,), {"plugin_custom_ops": Kind.PLUGINS}),
    ((CONTEXT,), _all("op_attrs custom_fusion_pattern", Kind.TRIPLES)),
    # Memory
    ((*_ACL, *_GE), {"ge.exec.disableReuseMemory": _BIT}),
    ((INIT, *_GE), {"ge.exec.atomicCleanPolicy": _BIT}),
    ((SESSION, GLOBAL), {"ge.exec.staticMemoryPolicy": _words("0 1 2 3 4")}),
    ((BUILD, INIT, SESSION, GLOBAL), {"ge.externalWeight": _words("0 1 2")}),
    # Caches
    ((*_ACL, *_GE), {"ge.op_compiler_cache_mode": _words("enable force disable")}),
    ((*_ACL, *_GE), _all("ge.op_compiler_cache_dir")),
    ((SESSION, GLOBAL), _all("ge.graph_compiler_cache_dir")),
    ((GRAPH,), {"ge.graph_key": Kind.GRAPH_KEY}),
    # The rest of what CANN's compiler takes
    (
        (*_ACL, *_PROCESS),
        _all("ac_parallel_enable ge.tiling_schedule_optimize ge.quant_dumpable", _BIT)
        | _all("ge.oo.constantFolding ge.oo.deadCodeElimination", _TRUTH)
        | _all(
            "ge.debugDir op_debug_config op_debug_option ge.oo.level ge.optimizationSwitch"
            " ge.exportCompileStat ge.graphMaxParallelModelNum ge.exec.tuneDeviceIds"
        ),
    ),
    (
        (INIT, *_PROCESS),
        _all("ge.enableSmallChannel ge.enableSparseMatrixWeight ge.virtual_type", _BIT)
        | _all("ge.enableCompressWeight ge.enableSingleStream", _TRUTH)
        | _all("compress_weight_conf ge.compressionOptimizeConf", Kind.FILE)
        | _all(
            "ge.socVersion ge.engineType ge.aicoreNum ge.host_env_os ge.host_env_cpu"
            " ge.cluster_config ge.op_dependency_in_om ge.screen_print_mode"
        ),
    ),
    ((INIT, *_GE), {"ge.bufferOptimize": _BUFFERS}),
    ((BUILD,), {"log": _words("debug info warning error null default"), "op_name_map": Kind.FILE}),
    (
        (BUILD, *_GE),
        _all("ge.insertOpFile", Kind.FILE)
        | _all("ge.outputDatatype", _DTYPES)
        | _all("ge.shape_generalized_build_mode", _words("shape_generalized shape_precise"))
        | _all("ge.topoSortingMode", _words("0 1 2 3"))
        | _all(
            "ge.outputNodeName ge.INPUT_NODES_SET_FP16 ge.mdl_bank_path ge.op_bank_path"
            " ge.op_bank_update ge.performance_mode ge.build_inner_model ge.exec.exclude_engines"
            " ge.distributed_cluster_build ge.offline_model_relation ge.enableGraphParallel"
            " ge.graphParallelOptionPath ge.buildMode ge.buildStep ge.tuningPath ge.inputHintShape"
        ),
    ),
    (
        _GE,
        _all(
            "ge.exec.enableDump ge.exec.enableDumpDebug ge.exec.reuseZeroCopyMemory"
            " ge.featureBaseRefreshable ge.inputBatchCpy ge.AllowMultiGraphParallelCompile"
            " ge.hcomParallel ge.enablePrintOpPass ge.trainFlag",
            _BIT,
        )
        | _all(
            "ge.constLifecycle ge.event ge.jit_compile ge.graphRunMode ge.externalWeightDir"
            " ge.graphMemoryMaxSize ge.variableMemoryMaxSize ge.variableUse1gHugePage"
            " ge.streamNum ge.streamMaxParallelNum ge.fusionTensorSize ge.outputMaxSize"
            " ge.disableOptimizations ge.status_check ge.session_device_id ge.l1Fusion"
            " ge.hcomMultiMode ge.jobType ge.aoe_config_file ge.compile.h2dOverlappedWithCompute"
            " ge.exec.deviceId ge.exec.device_id ge.exec.sessionId ge.exec.jobId ge.exec.rankId"
            " ge.exec.rankTableFile ge.exec.isUseHcom ge.exec.hcclFlag ge.exec.podName"
            " ge.exec.deployMode ge.exec.hcclExecuteTimeOut ge.exec.dumpPath ge.exec.dumpStep"
            " ge.exec.dumpMode ge.exec.dumpData ge.exec.dumpLayer ge.exec.dumpDebugMode"
            " ge.exec.enable_exception_dump ge.exec.profilingMode ge.exec.profilingOptions"
            " ge.exec.dynamicInput ge.exec.dynamicGraphExecuteMode ge.exec.dataInputsShapeRange"
            " ge.exec.enableCopyOutputAddr ge.exec.graphExecTimeout ge.exec.allTensorNotEmpty"
            " ge.exec.inputReuseMemIndexes ge.exec.outputReuseMemIndexes ge.exec.hostInputIndexes"
            " ge.exec.outputReuseInputMemIndexes ge.exec.graphIOMemAllocMode ge.exec.overflow"
            " ge.exec.memoryOptimizationPolicy ge.exec.input_fusion_size ge.exec.variable_acc"
            " ge.exec.enableEngineParallel ge.exec.hostSchedulingMaxThreshold ge.exec.placement"
            " ge.exec.static_model_ops_lower_limit ge.exec.opWaitTimeout ge.exec.opExecuteTimeout"
            " ge.exec.opDebugConfig ge.exec.isTailingOptimization ge.exec.frozenInputIndexes"
            " ge.deterministicLevel ge.autoMultistreamParallelMode"
            " stream_sync_timeout event_sync_timeout"
        ),
    ),
    # Lite's own sections for Ascend
    (
        (CONTEXT, OLDER),
        {
            "device_id": Kind.INTEGER,
            "input_format": _FORMATS,
            "input_shape": Kind.SHAPES,
            "precision_mode": _words(
                "enforce_fp16 enforce_fp32 enforce_origin preferred_fp32 preferred_optimal"
            )
            + _PRECISIONS,
            "output_type": _words("FP16 FP32 UINT8"),
            "op_select_impl_mode": _MODES,
            "buffer_optimize": _BUFFERS,
            "fusion_switch_config_file_path": Kind.SWITCHES,
            "insert_op_config_file_path": Kind.FILE,
            "aoe_mode": Kind.TEXT,
            "enable_tiling_generation": Kind.TEXT,
        },
    ),
    (
        (CONTEXT,),
        _all("mixprecision_list_path", Kind.MIXLIST)
        | _all("enable_default_context", _SWITCH)
        | _all("provider", _words("ge ge-v1 litert"))
        | _all("max_batch_size max_seq_length max_weight_batch", Kind.INTEGER)
        | _all("stream_label_file variable_weights_file rank_table_file", Kind.FILE)
        | _all("profiling_config_file dump_config_file", Kind.FILE)
        | _all(
            "dynamic_dims om_file_path dump_model_name enable_custom_op model_cache_dir"
            " model_cache_mode parameter_as_refdata inputs_to_variable outputs_to_variable"
            " ge_variable_memory_max_size ge_graph_memory_max_size kvcache_input_layout"
            " shareable_weight_mem_handle shareable_weight_pid_list timeout"
        ),
    ),
    (
        (OLDER,),
        {"dynamic_dims": Kind.BUCKETS}
        | _all("input_shape_vector dynamic_batch_size dynamic_image_size custom_opp_path"),
    ),
    # The converter's other sections, in which an unknown key stops it
    (
        ("common_quant_param",),
        _all(
            "quant_type bit_num min_quant_weight_size min_quant_weight_channel skip_quant_node"
            " debug_info_save_path enable_encode workspace"
        ),
    ),
    (
        ("full_quant_param",),
        _all(
            "activation_quant_method bias_correction target_device per_channel smooth_alpha"
            " enable_smooth_shift enable_all_ops"
        ),
    ),
    (
        ("weight_quant_param",),
        _all("dequant_strategy update_mindir max_segments per_channel bias_correction"),
    ),
    (("weight_quant_param", "dynamic_quant_param"), _all("quant_strategy")),
    (("mixed_bit_weight_quant_param",), _all("init_scale auto_tune use_cv_data max_iterations")),
    (("transform_quant_param",), _all("export_precision_mode")),
    (
        ("data_preprocess_param",),
        _all(
            "calibrate_path calibrate_size input_type image_to_format normalize_mean normalize_std"
            " resize_width resize_height resize_method center_crop_width center_crop_height"
        ),
    ),
    (
        ("registry",),
        _all("plugin_path fusion_blacklists") | _all("disable_fusion enable_const_fold", _SWITCH),
    ),
    (
        ("micro_param",),
        _all(
            "enable_micro target codegen_mode debug_mode support_parallel save_path project_name"
            " keep_original_weight changeable_weights_name inputs_shape dynamic_dim_params"
        ),
    ),
    (
        ("model_param",),
        _all(
            "fmk modelFile inputDataType outputDataType fp16 trainModel inputShape inputDataFormat"
            " infer NoFusion"
        ),
    ),
    (("cpu_option_cfg_param",), _all("architecture instruction")),
    (
        ("om_converter",),
        _all(
            "input_name_vector input_shape_vector input_data_type_vector output_name_vector"
            " output_shape_vector output_data_type_vector"
        ),
    ),
    (("SplitGraph",), _all("split_node_name")),
]

_SHARED = (CONTEXT, "graph_kernel_param", "gpu_context")
_AT_RUN_TIME = _words(
    "common_context execution_plan model_file weight ms_cache shared_thread_pool"
    " transformer_context"
)
OPEN = (*_SHARED[1:], *_AT_RUN_TIME, "aoe_global_options", "aoe_tuning_options")
"""Sections whose keys aren't listed here, so that any key passes."""
COMMON_WORDS = _words("registry model_param common_context execution_plan model_file weight")
"""Sections that another program's file may have too."""
SECTIONLESS = _words("device0 device1 computeRate")
"""Keys that the converter looks for anywhere in the file."""
RUNTIME_KEYS = _words(
    "rank_table_file profiling_config_file dump_config_file model_cache_mode model_cache_dir"
    " mixprecision_list_path timeout enable_default_context"
)
"""Keys of [ascend_context] that only the runtime reads."""

SECTIONS: dict[str, dict[str, Values]] = {name: {} for name in (*OFFLINE, *ONLINE, *OPEN)}
HOMES: dict[str, list[str]] = {}
"""The sections that take each key, best first."""
for _sections, _keys in _TABLE:
    for _section in _sections:
        SECTIONS.setdefault(_section, {}).update(_keys)
    for _key in _keys:
        HOMES.setdefault(_key, []).extend(_sections)


def reader(section: str) -> str | None:
    """Which program the section is for. None if it may be for either."""
    if section in _SHARED or section not in SECTIONS:
        return None
    return RUNTIME if section in (*ONLINE, *_AT_RUN_TIME) else CONVERTER


def home(key: str, among: Container[str]) -> str | None:
    return next((section for section in HOMES.get(key, ()) if section in among), None)
