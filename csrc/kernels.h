// The list of kernels.
#pragma once

#include "aggregate.h"
#include "attention.h"
#include "dropout.h"
#include "edge_conv.h"
#include "gate.h"
#include "lstm.h"

#define DOCGRAPH_KERNELS(X) \
  X(AggregateForward) X(AggregateBackward) \
  X(EdgeScore) X(EdgeScoreBackward) X(EdgeDot) X(EdgeSoftmax) X(EdgeSoftmaxBackward) X(EdgeSum) \
  X(GateForward) X(GateBackward)

// Those without a .cu file.
#define DOCGRAPH_CPU_KERNELS(X) X(AttentionForward) X(AttentionBackward) X(Dropout) X(LstmForward) X(LstmBackward)
