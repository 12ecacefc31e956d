"""Every op of tf.raw_ops that is not run, and why. Ops are named one by one, so that a new one is noticed."""

from opmatrix.worker.ops.entries import excuse_retired, not_run

excuse_retired()
not_run(
    "Runs only on a TPU, or prepares input for one.",
    """
    AllToAll CollectivePermute ConfigureDistributedTPU ConfigureTPUEmbedding ConvertToCooTensor
    ConvertToListOfSparseCoreCooTensors ConvertToSparseCoreCsrWrappedCooTensor CrossReplicaSum
    DynamicEnqueueTPUEmbeddingArbitraryTensorBatch DynamicEnqueueTPUEmbeddingRaggedTensorBatch
    EnqueueTPUEmbeddingArbitraryTensorBatch EnqueueTPUEmbeddingIntegerBatch
    EnqueueTPUEmbeddingRaggedTensorBatch EnqueueTPUEmbeddingSparseBatch EnqueueTPUEmbeddingSparseTensorBatch
    GetMinibatchSplitsWithPhysicalReplica GetMinibatchesInCsrWithPhysicalReplica
    GetStatsFromListOfSparseCoreCooTensors GlobalIterId InfeedDequeue InfeedDequeueTuple InfeedEnqueue
    InfeedEnqueuePrelinearizedBuffer InfeedEnqueueTuple IsTPUEmbeddingInitialized
    LoadTPUEmbeddingADAMParameters LoadTPUEmbeddingADAMParametersGradAccumDebug
    LoadTPUEmbeddingAdadeltaParameters LoadTPUEmbeddingAdadeltaParametersGradAccumDebug
    LoadTPUEmbeddingAdagradMomentumParameters LoadTPUEmbeddingAdagradParameters
    LoadTPUEmbeddingAdagradParametersGradAccumDebug LoadTPUEmbeddingCenteredRMSPropParameters
    LoadTPUEmbeddingFTRLParameters LoadTPUEmbeddingFTRLParametersGradAccumDebug
    LoadTPUEmbeddingFrequencyEstimatorParameters LoadTPUEmbeddingFrequencyEstimatorParametersGradAccumDebug
    LoadTPUEmbeddingMDLAdagradLightParameters LoadTPUEmbeddingMomentumParameters
    LoadTPUEmbeddingMomentumParametersGradAccumDebug LoadTPUEmbeddingProximalAdagradParameters
    LoadTPUEmbeddingProximalAdagradParametersGradAccumDebug LoadTPUEmbeddingProximalYogiParameters
    LoadTPUEmbeddingProximalYogiParametersGradAccumDebug LoadTPUEmbeddingRMSPropParameters
    LoadTPUEmbeddingRMSPropParametersGradAccumDebug LoadTPUEmbeddingStochasticGradientDescentParameters
    LoadTPUEmbeddingStochasticGradientDescentParametersGradAccumDebug OutfeedDequeue OutfeedDequeueTuple
    OutfeedDequeueTupleV2 OutfeedDequeueV2 OutfeedEnqueue OutfeedEnqueueTuple Prelinearize PrelinearizeTuple
    RecvTPUEmbeddingActivations RetrieveTPUEmbeddingADAMParameters
    RetrieveTPUEmbeddingADAMParametersGradAccumDebug RetrieveTPUEmbeddingAdadeltaParameters
    RetrieveTPUEmbeddingAdadeltaParametersGradAccumDebug RetrieveTPUEmbeddingAdagradMomentumParameters
    RetrieveTPUEmbeddingAdagradParameters RetrieveTPUEmbeddingAdagradParametersGradAccumDebug
    RetrieveTPUEmbeddingCenteredRMSPropParameters RetrieveTPUEmbeddingFTRLParameters
    RetrieveTPUEmbeddingFTRLParametersGradAccumDebug RetrieveTPUEmbeddingFrequencyEstimatorParameters
    RetrieveTPUEmbeddingFrequencyEstimatorParametersGradAccumDebug
    RetrieveTPUEmbeddingMDLAdagradLightParameters RetrieveTPUEmbeddingMomentumParameters
    RetrieveTPUEmbeddingMomentumParametersGradAccumDebug RetrieveTPUEmbeddingProximalAdagradParameters
    RetrieveTPUEmbeddingProximalAdagradParametersGradAccumDebug RetrieveTPUEmbeddingProximalYogiParameters
    RetrieveTPUEmbeddingProximalYogiParametersGradAccumDebug RetrieveTPUEmbeddingRMSPropParameters
    RetrieveTPUEmbeddingRMSPropParametersGradAccumDebug
    RetrieveTPUEmbeddingStochasticGradientDescentParameters
    RetrieveTPUEmbeddingStochasticGradientDescentParametersGradAccumDebug SendTPUEmbeddingGradients
    ShutdownDistributedTPU SortListOfSparseCoreCooTensors StoreMinibatchStatisticsInFdo
    TPUAnnotateTensorsWithDynamicShape TPUCompilationResult TPUCopyWithDynamicShape TPUEmbeddingActivations
    TPUOrdinalSelector TPUPartitionedCall TPUPartitionedInput TPUPartitionedInputV2 TPUPartitionedOutput
    TPUPartitionedOutputV2 TPUReplicateMetadata TPUReplicatedInput TPUReplicatedOutput WorkerHeartbeat
    XlaSparseCoreAdagrad XlaSparseCoreAdagradMomentum XlaSparseCoreAdam XlaSparseCoreFtrl XlaSparseCoreSgd
    XlaSparseDenseMatmul XlaSparseDenseMatmulGradWithAdagradAndCsrInput
    XlaSparseDenseMatmulGradWithAdagradAndStaticBufferSize
    XlaSparseDenseMatmulGradWithAdagradMomentumAndCsrInput
    XlaSparseDenseMatmulGradWithAdagradMomentumAndStaticBufferSize XlaSparseDenseMatmulGradWithAdamAndCsrInput
    XlaSparseDenseMatmulGradWithAdamAndStaticBufferSize XlaSparseDenseMatmulGradWithCsrInput
    XlaSparseDenseMatmulGradWithFtrlAndCsrInput XlaSparseDenseMatmulGradWithFtrlAndStaticBufferSize
    XlaSparseDenseMatmulGradWithSgdAndCsrInput XlaSparseDenseMatmulGradWithSgdAndStaticBufferSize
    XlaSparseDenseMatmulWithCsrInput XlaSparseDenseMatmulWithStaticBufferSize
    """,
)
not_run(
    "Has a kernel only under the XLA compiler, which Metal lacks.",
    """
    AssignVariableXlaConcatND Conv2DBackpropFilterV2 Conv2DBackpropInputV2 ReadVariableXlaSplitND SegmentMaxV2
    SegmentMinV2 SegmentProdV2 SegmentSumV2 XlaConcatND XlaSplitND
    """,
)
not_run(
    "Has a kernel only for CUDA, and none on the CPU to compare with.",
    """
    CTCLossV2 CudnnRNNCanonicalToParams CudnnRNNCanonicalToParamsV2 CudnnRNNParamsSize
    CudnnRNNParamsToCanonical CudnnRNNParamsToCanonicalV2 FFTND GenerateBoundingBoxProposals IFFTND IRFFTND
    MaxPoolGradGradWithArgmax NcclAllReduce NcclBroadcast NcclReduce RFFTND SparseMatrixAdd SparseMatrixMul
    SparseMatrixSoftmax SparseMatrixSoftmaxGrad SparseMatrixZeros
    """,
)
not_run(
    "Has no kernel in current TensorFlow, on any device.",
    "ExperimentalMapDataset FilterByLastComponentDataset QuantizedReluX",
)
not_run(
    "Belongs to the boosted-trees estimator: CPU only, and without kernels in recent TensorFlow.",
    """
    BoostedTreesAggregateStats BoostedTreesBucketize BoostedTreesCalculateBestFeatureSplit
    BoostedTreesCalculateBestFeatureSplitV2 BoostedTreesCalculateBestGainsPerFeature BoostedTreesCenterBias
    BoostedTreesCreateEnsemble BoostedTreesCreateQuantileStreamResource BoostedTreesDeserializeEnsemble
    BoostedTreesEnsembleResourceHandleOp BoostedTreesExampleDebugOutputs BoostedTreesFlushQuantileSummaries
    BoostedTreesGetEnsembleStates BoostedTreesMakeQuantileSummaries BoostedTreesMakeStatsSummary
    BoostedTreesPredict BoostedTreesQuantileStreamResourceAddSummaries
    BoostedTreesQuantileStreamResourceDeserialize BoostedTreesQuantileStreamResourceFlush
    BoostedTreesQuantileStreamResourceGetBucketBoundaries BoostedTreesQuantileStreamResourceHandleOp
    BoostedTreesSerializeEnsemble BoostedTreesSparseAggregateStats BoostedTreesSparseCalculateBestFeatureSplit
    BoostedTreesTrainingPredict BoostedTreesUpdateEnsemble BoostedTreesUpdateEnsembleV2
    IsBoostedTreesEnsembleInitialized IsBoostedTreesQuantileStreamResourceInitialized
    """,
)
not_run(
    "Belongs to the SDCA linear estimator, which runs only on the CPU.",
    "SdcaFprint SdcaOptimizer SdcaOptimizerV2 SdcaShrinkL1",
)
not_run(
    "A fused integer op that only Intel's oneDNN build of TensorFlow implements.",
    """
    QuantizedConv2DAndRelu QuantizedConv2DAndReluAndRequantize QuantizedConv2DAndRequantize
    QuantizedConv2DPerChannel QuantizedConv2DWithBias QuantizedConv2DWithBiasAndRelu
    QuantizedConv2DWithBiasAndReluAndRequantize QuantizedConv2DWithBiasAndRequantize
    QuantizedConv2DWithBiasSignedSumAndReluAndRequantize QuantizedConv2DWithBiasSumAndRelu
    QuantizedConv2DWithBiasSumAndReluAndRequantize QuantizedDepthwiseConv2D QuantizedDepthwiseConv2DWithBias
    QuantizedDepthwiseConv2DWithBiasAndRelu QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize
    QuantizedMatMulWithBias QuantizedMatMulWithBiasAndDequantize QuantizedMatMulWithBiasAndRelu
    QuantizedMatMulWithBiasAndReluAndRequantize QuantizedMatMulWithBiasAndRequantize
    RequantizationRangePerChannel RequantizePerChannel
    """,
)
not_run(
    "Spreads work over several devices or workers, and a Mac has one GPU.",
    """
    AnonymousMultiDeviceIterator AnonymousMultiDeviceIteratorV3 CollectiveAllToAllV2 CollectiveAllToAllV3
    CollectiveAssignGroupV2 CollectiveBcastRecv CollectiveBcastRecvV2 CollectiveBcastSend
    CollectiveBcastSendV2 CollectiveGather CollectiveGatherV2 CollectiveInitializeCommunicator
    CollectiveReduce CollectiveReduceScatterV2 CollectiveReduceV2 CollectiveReduceV3 DeleteMultiDeviceIterator
    MultiDeviceIterator MultiDeviceIteratorFromStringHandle MultiDeviceIteratorGetNextFromShard
    MultiDeviceIteratorInit MultiDeviceIteratorToStringHandle RemoteCall
    """,
)
not_run(
    "Needs a tf.data service to talk to.",
    """
    DataServiceDataset DataServiceDatasetV2 DataServiceDatasetV3 DataServiceDatasetV4 DistributedSave
    RegisterDataset RegisterDatasetV2
    """,
)
not_run(
    "A stage of tf.data, which runs on the CPU on every platform. Its most used stages are probed.",
    """
    AssertCardinalityDataset AssertNextDataset AssertPrevDataset AutoShardDataset BatchDataset
    BytesProducedStatsDataset CSVDataset CSVDatasetV2 CacheDataset CacheDatasetV2 ChooseFastestBranchDataset
    ChooseFastestDataset DenseToSparseBatchDataset DirectedInterleaveDataset ExperimentalAssertNextDataset
    ExperimentalAutoShardDataset ExperimentalBytesProducedStatsDataset ExperimentalCSVDataset
    ExperimentalChooseFastestDataset ExperimentalDenseToSparseBatchDataset
    ExperimentalDirectedInterleaveDataset ExperimentalGroupByReducerDataset ExperimentalGroupByWindowDataset
    ExperimentalIgnoreErrorsDataset ExperimentalLMDBDataset ExperimentalLatencyStatsDataset
    ExperimentalMapAndBatchDataset ExperimentalMatchingFilesDataset ExperimentalMaxIntraOpParallelismDataset
    ExperimentalNonSerializableDataset ExperimentalParallelInterleaveDataset ExperimentalParseExampleDataset
    ExperimentalPrivateThreadPoolDataset ExperimentalRandomDataset ExperimentalRebatchDataset
    ExperimentalScanDataset ExperimentalSetStatsAggregatorDataset ExperimentalSleepDataset
    ExperimentalSlidingWindowDataset ExperimentalSqlDataset ExperimentalTakeWhileDataset
    ExperimentalThreadPoolDataset ExperimentalUnbatchDataset ExperimentalUniqueDataset FinalizeDataset
    FixedLengthRecordDataset FixedLengthRecordDatasetV2 GeneratorDataset GlobalShuffleDataset
    GroupByReducerDataset GroupByWindowDataset IgnoreErrorsDataset IndexFlatMapDataset
    InitializeTableFromDataset LMDBDataset LatencyStatsDataset LegacyParallelInterleaveDatasetV2 ListDataset
    ListSnapshotChunksDataset LoadDataset MapAndBatchDataset MatchingFilesDataset MaxIntraOpParallelismDataset
    ModelDataset NonSerializableDataset OptimizeDataset OptimizeDatasetV2 OptionsDataset PaddedBatchDataset
    ParallelBatchDataset ParallelFilterDataset ParallelInterleaveDataset ParallelInterleaveDatasetV2
    ParallelInterleaveDatasetV3 ParallelInterleaveDatasetV4 ParallelMapDataset ParseExampleDataset
    ParseExampleDatasetV2 PrivateThreadPoolDataset RandomDataset RandomDatasetV2 RebatchDataset
    RebatchDatasetV2 ReduceDataset RewriteDataset SamplingDataset SaveDataset SaveDatasetV2 ScanDataset
    SetStatsAggregatorDataset ShuffleAndRepeatDataset ShuffleAndRepeatDatasetV2 ShuffleDataset
    ShuffleDatasetV2 SleepDataset SlidingWindowDataset SnapshotChunkDataset SnapshotDataset
    SnapshotDatasetReader SnapshotDatasetV2 SnapshotNestedDatasetReader SparseTensorSliceDataset SqlDataset
    TFRecordDataset TFRecordDatasetV2 TakeWhileDataset TextLineDataset ThreadPoolDataset UniqueDataset
    WeightedFlatMapDataset WindowDataset
    """,
)
not_run(
    "Inner plumbing of tf.data, which computes nothing on tensors. Its iterators are probed through "
    "IteratorGetNext.",
    """
    AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3 AnonymousMemoryCache
    AnonymousRandomSeedGenerator AnonymousSeedGenerator ComputeBatchSize DatasetCardinality DatasetFingerprint
    DatasetFromGraph DatasetToGraph DatasetToGraphV2 DatasetToSingleElement DatasetToTFRecord DeleteIterator
    DeleteMemoryCache DeleteRandomSeedGenerator DeleteSeedGenerator DeserializeIterator DummyIterationCounter
    DummyMemoryCache DummySeedGenerator ExperimentalDatasetCardinality ExperimentalDatasetToTFRecord
    ExperimentalIteratorGetDevice ExperimentalStatsAggregatorHandle ExperimentalStatsAggregatorSummary
    ExperimentalThreadPoolHandle GetElementAtIndex GetOptions Iterator IteratorFromStringHandle
    IteratorFromStringHandleV2 IteratorGetDevice IteratorGetModelProto IteratorGetNextAsOptional
    IteratorGetNextSync IteratorToStringHandle IteratorV2 OneShotIterator SerializeIterator
    StatsAggregatorHandle StatsAggregatorHandleV2 StatsAggregatorSetSummaryWriter StatsAggregatorSummary
    ThreadPoolHandle UnwrapDatasetVariant Window WindowOp WrapDatasetVariant
    """,
)
not_run(
    "Writes TensorBoard's event files, on the CPU on every platform.",
    """
    CloseSummaryWriter CreateSummaryDbWriter CreateSummaryFileWriter FlushSummaryWriter ImportEvent
    SummaryWriter WriteAudioSummary WriteGraphSummary WriteHistogramSummary WriteImageSummary
    WriteRawProtoSummary WriteScalarSummary WriteSummary
    """,
)
not_run(
    "A TensorFlow 1 file reader, on the CPU on every platform; tf.data replaced these.",
    """
    FixedLengthRecordReaderV2 IdentityReaderV2 LMDBReader ReaderNumRecordsProduced ReaderNumRecordsProducedV2
    ReaderNumWorkUnitsCompleted ReaderNumWorkUnitsCompletedV2 ReaderRead ReaderReadUpTo ReaderReadUpToV2
    ReaderReadV2 ReaderReset ReaderResetV2 ReaderRestoreState ReaderRestoreStateV2 ReaderSerializeState
    ReaderSerializeStateV2 RecordInput TFRecordReaderV2 TextLineReaderV2 WholeFileReader WholeFileReaderV2
    """,
)
not_run(
    "Synchronises TensorFlow 1 workers through a parameter server, on the CPU on every platform.",
    """
    AccumulatorApplyGradient AccumulatorNumAccumulated AccumulatorSetGlobalStep AccumulatorTakeGradient
    Barrier BarrierClose BarrierIncompleteSize BarrierInsertMany BarrierReadySize BarrierTakeMany
    ConditionalAccumulator ResourceAccumulatorApplyGradient ResourceAccumulatorNumAccumulated
    ResourceAccumulatorSetGlobalStep ResourceAccumulatorTakeGradient ResourceConditionalAccumulator
    SparseAccumulatorApplyGradient SparseAccumulatorTakeGradient SparseConditionalAccumulator
    """,
)
not_run(
    "The TensorFlow 1 form, with a string for a handle, of an op whose later version is probed.",
    """
    FIFOQueue HashTable InitializeTable LookupTableExport LookupTableFind LookupTableImport LookupTableInsert
    LookupTableSize MutableDenseHashTable MutableHashTable MutableHashTableOfTensors PaddingFIFOQueue
    PriorityQueue QueueClose QueueDequeue QueueDequeueMany QueueDequeueUpTo QueueEnqueue QueueEnqueueMany
    QueueIsClosed QueueSize RandomShuffleQueue Stack StackClose StackPop StackPush TensorArrayConcatV2
    """,
)
not_run(
    "An earlier form of a parser or checkpoint op whose later version is probed.",
    "ParseSequenceExample ParseSingleSequenceExample Restore RestoreSlice Save SaveSlices",
)
not_run(
    "Reads or configures files, on the CPU on every platform.",
    """
    FileSystemSetConfiguration GenerateVocabRemapping ImmutableConst InitializeTableFromTextFile
    InitializeTableFromTextFileV2 LoadAndRemapMatrix MergeV2Checkpoints
    """,
)
not_run(
    "Works only inside a TensorFlow 1 session.",
    "DeleteSessionTensor FakeQueue GetSessionHandle GetSessionHandleV2 GetSessionTensor Placeholder",
)
not_run(
    "Graph plumbing that TensorFlow inserts itself, and that computes nothing.",
    """
    CheckPinned CompositeTensorVariantFromComponents CompositeTensorVariantToComponents ControlTrigger Enter
    Exit FakeParam NextIteration NoOp Recv RefEnter RefExit RefMerge RefNextIteration RefSwitch Send
    SyncDevice
    """,
)
not_run(
    "TensorFlow rewrites it into other ops before placing them, so it never runs on any device.",
    "AccumulateNV2 ParallelConcat",
)
not_run(
    "Stands for a gradient function, which TensorFlow puts in its place before running.",
    "SymbolicGradient",
)
not_run(
    "Batches the requests of concurrent callers in a model server, on the CPU on every platform.",
    "Batch BatchFunction Unbatch UnbatchGrad",
)
not_run(
    "Ends the process, by design.",
    "Abort",
)
