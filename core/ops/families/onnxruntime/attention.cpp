// ONNX Runtime's forms of attention.
#include <cmath>
#include <functional>

#include "core/ops/attention_parts.h"
#include "core/ops/compose.h"

namespace graphrun::ops {
namespace {

/// Each of these is [batch, heads, length, size].
struct Heads {
  Term q;
  Term k;
  Term v;
};

Dim count_of_heads(const Call& call, std::string_view name = "num_heads") {
  const int64_t heads = call.integer(name);
  if (heads < 1) refuse("{} must be at least 1, not {}", name, heads);
  return heads;
}

/// Turns [batch, length, heads * size] into [batch, heads, length, size].
Term by_heads(Term x, Dim heads, std::string_view what) {
  require_rank(x, 3, what);
  return swap_axes(split_axis(x, 2, {heads, divide_evenly(x.dim(2), heads, "hidden size")}), 1, 2);
}

/// Returns the dims of the scores: [batch, heads, queries, keys].
Dims dims_of_scores(const Heads& x) {
  require_shape(x.k, {x.q.dim(0), x.k.dim(1), x.k.dim(2), x.q.dim(3)}, "the keys, by heads,");
  require_shape(x.v, {x.q.dim(0), x.k.dim(1), x.k.dim(2), x.v.dim(3)}, "the values, by heads,");
  return join(x.q.dims(0, 3), {x.k.dim(2)});
}

/// Returns [batch, length, heads * size]. `biases` are added to the scores, and `sinks` are the scores of one
/// more key, whose value is 0. All broadcast to dims_of_scores().
Term attend(const Call& call, const Heads& x, const Terms& biases, const KeyRange& range,
            const std::optional<Term>& sinks = {}) {
  const Dims dims = dims_of_scores(x);
  const double scale =
      call.real("scale") != 0 ? call.real("scale") : 1 / std::sqrt(static_cast<double>(x.q.dim(3).size()));
  Term scores = affine(multiply_by_heads(x.q, swap_axes(x.k, 2, 3)), scale);
  if (const double cap = call.real("softcap"); cap > 0) scores = tanh(scores / cap) * cap;
  for (const Term bias : biases) scores = scores + broadcast(bias, dims);
  scores = hide_keys(scores, range);
  if (sinks) scores = concat({scores, broadcast(*sinks, join(x.q.dims(0, 3), {1}))}, 3);
  Term weights = emit(Softmax{}, {scores});
  if (sinks) weights = slice_axis(weights, 3, 0, dims[3]);
  return merge_axes(swap_axes(multiply_by_heads(weights, x.v), 1, 2), 2, 4);
}

Term unless(Term allowed, double penalty, DType dtype) {
  return where(allowed, filled(allowed.builder(), dtype, {}, 0), penalty);
}

/// Returns which keys a mask allows. It holds a flag for each key, or for each query and key; or else each
/// sequence's end, perhaps followed by each sequence's start.
Term allowed_keys(Term mask, const Dims& scores) {
  const Dim batch = scores[0];
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Dims wanted = mask.rank() == 2 ? Dims{batch, scores[3]} : Dims{batch, scores[2], scores[3]};
    const Term flags = unsqueeze(less(0, broadcast(mask, wanted)), 1);
    return mask.rank() == 2 ? unsqueeze(flags, 1) : flags;
  }
  if (!coincide(mask.dims(), Dims{batch}) && !coincide(mask.dims(), Dims{2 * batch})) {
    refuse("the mask {} must be [batch], [2 * batch], [batch, keys] or [batch, queries, keys]",
           to_string(mask.shape()));
  }
  const auto bounds = [&](Dim first) {
    return align(cast(slice_axis(mask, 0, first, batch), DType::int64), 0, 4);
  };
  const Term key = positions_along(mask.builder(), scores, 3);
  const Term before_end = less(key, bounds(0));
  return same_size(mask.dim(0), batch) ? before_end : before_end & less_equal(bounds(batch), key);
}

/// Attends as Attention, QAttention and MultiHeadAttention do. The first `past` keys precede the queries.
Term attend_with_masks(const Call& call, const Heads& x, Dim past, const std::optional<Term>& mask,
                       const std::optional<Term>& bias) {
  const Dims dims = dims_of_scores(x);
  Terms biases;
  if (bias) {
    require_rank(*bias, 4, "attention_bias");
    biases.push_back(*bias);
  }
  if (mask)
    biases.push_back(unless(allowed_keys(*mask, dims), call.real("mask_filter_value", -10000), x.q.dtype()));
  KeyRange range;
  if (call.flag("unidirectional") && dims[2] > 1)
    range.end = positions_along(call.builder(), dims, 2) + (past + 1);
  return attend(call, x, biases, range);
}

Term after_past(Term past, Term x, std::string_view what) {
  require_rank(past, 4, what);
  require_shape(past, {x.dim(0), x.dim(1), past.dim(2), x.dim(3)}, what);
  return concat({past, x}, 2);
}

/// `qkv` holds the queries, keys and values side by side. `past` and the second result stack keys on values.
Terms self_attention(const Call& call, Term qkv, const std::optional<Term>& mask,
                     const std::optional<Term>& past, const std::optional<Term>& bias) {
  require_default(call, "do_rotary");
  require_default(call, "past_present_share_buffer");
  require_rank(qkv, 3, "the input");
  Dims widths = static_dims(call.integers("qkv_hidden_sizes").value_or(Shape{}));
  if (widths.empty()) widths.assign(3, divide_evenly(qkv.dim(2), 3, "number of the weights' columns"));
  if (widths.size() != 3) refuse("qkv_hidden_sizes must have 3 numbers, not {}", widths.size());
  const Terms parts = split_into(qkv, 2, widths);
  const auto part = [&](size_t k) { return by_heads(parts[k], count_of_heads(call), "the input"); };
  Heads x{part(0), part(1), part(2)};
  if (past) {
    require_rank(*past, 5, "past");
    require_shape(*past, join({2}, past->dims(1, 5)), "past");
    x.k = after_past(widen(pick(*past, 0, 0)), x.k, "each half of past");
    x.v = after_past(widen(pick(*past, 0, 1)), x.v, "each half of past");
  }
  const Term y = attend_with_masks(call, x, past ? past->dim(3) : 0, mask, bias);
  if (call.results_wanted() == 1) return {y};
  return {y, concat({unsqueeze(x.k, 0), unsqueeze(x.v, 0)}, 0)};
}

Terms attention(const Call& call) {
  require_rank(call.input(0), 3, "the input");
  require_rank(call.input(1), 2, "the weights");
  const Term qkv = add_to_columns(batched_matmul(call.input(0), call.input(1)), call.optional_input(2));
  return self_attention(call, qkv, call.optional_input(3), call.optional_input(4), call.optional_input(5));
}

Terms quantized_attention(const Call& call) {
  require_rank(call.input(1), 2, "the weights");
  std::optional<Term> zero = call.optional_input(6);
  if (zero) zero = as_scalar(*zero, "input_zero_point");
  const Term product = scaled_product({call.input(0), as_scalar(call.input(3), "input_scale"), zero},
                                      {call.input(1), call.input(4), call.optional_input(7)});
  Terms results = self_attention(call, add_to_columns(product, call.input(2)), call.optional_input(5),
                                 call.optional_input(8), {});
  for (Term& result : results) result = cast(result, call.input(2).dtype());
  return results;
}

/// Keys and values that are already by heads have had their bias added.
Terms multi_head_attention(const Call& call) {
  const Dim heads = count_of_heads(call);
  const Term query = call.input(0);
  const Term value = call.input(2);
  require_rank(query, 3, "the query");
  require_rank(value, call.input(1).rank() == 4 ? 4 : 3, "the value");
  const Dims widths = {query.dim(2), query.dim(2), value.rank() == 4 ? heads * value.dim(3) : value.dim(2)};
  const std::optional<Term> bias = call.optional_input(3);
  if (bias) require_shape(*bias, {widths[0] + widths[1] + widths[2]}, "the bias");
  const Terms shifts = bias ? split_into(*bias, 0, widths) : Terms();
  const auto part = [&](size_t k) {
    const Term given = call.input(k);
    if (given.rank() == 4) return given;
    return by_heads(bias ? add_to_columns(given, shifts[k]) : given, heads, "the key");
  };
  Heads x{part(0), part(1), part(2)};
  require_shape(x.k, {x.q.dim(0), heads, x.k.dim(2), x.q.dim(3)}, "the keys, by heads,");
  const std::optional<Term> past_key = call.optional_input(6);
  const std::optional<Term> past_value = call.optional_input(7);
  if (past_key.has_value() != past_value.has_value())
    refuse("past_key and past_value must be given together");
  if (past_key && past_value) {
    x.k = after_past(*past_key, x.k, "past_key");
    x.v = after_past(*past_value, x.v, "past_value");
  }
  const Dim past = past_key ? past_key->dim(2) : 0;
  return {attend_with_masks(call, x, past, call.optional_input(4), call.optional_input(5)), x.k, x.v};
}

/// Lowers ONNX's RotaryEmbedding. The tables' width says how many features of a head are turned.
Term rotated(Term x, Dim heads, Term cos, Term sin, Term positions, bool interleaved) {
  require_rank(cos, 2, "cos_cache");
  return result_of("RotaryEmbedding", {x, cos, sin, positions},
                   {attribute("num_heads", heads.size()), attribute("interleaved", interleaved),
                    attribute("rotary_embedding_dim", 2 * cos.dim(1).size())});
}

/// Returns the positions [batch, length] of sequences that all start at `first`.
Term positions_from(Term first, Dim batch, Dim length) {
  return broadcast(iota(first.builder(), length) + cast(reshape(first, {}), DType::int64), {batch, length});
}

Term rotary_embedding(const Call& call) {
  require_default(call, "scale", 1);
  const Term x = call.input(0);
  const Term cos = call.input(2);
  require_rank(x, x.rank() == 4 ? 4 : 3, "the input");
  require_rank(cos, 2, "cos_cache");
  const Dim turned = cos.dim(1) * 2;
  const int64_t stated = call.integer("rotary_embedding_dim");
  if (stated != 0 && stated != turned.size())
    refuse("rotary_embedding_dim is {}, but cos_cache {} turns {}", stated, to_string(cos.shape()),
           turned.size());
  const Dim heads = x.rank() == 4 ? x.dim(1)
                    : stated == 0 && call.integer("num_heads") == 0
                        ? divide_evenly(x.dim(2), turned, "hidden size")
                        : count_of_heads(call);
  const Dims tokens = {x.dim(0), x.dim(x.rank() - 2)};
  Term positions = call.input(1);
  if (positions.rank() < 2)
    positions = positions_from(as_scalar(positions, "an offset"), tokens[0], tokens[1]);
  require_shape(positions, tokens, "position_ids");
  return rotated(x, heads, cos, call.input(3), positions, call.flag("interleaved"));
}

/// Returns the cache, made `length` long if it is shorter, with the tokens `x` [batch, new, heads * size] at
/// `positions` [batch, new]. The work is done with time as the first axis, which is how a carried cache lies.
Term cached(const std::optional<Term>& past, Term x, Dim heads, Term positions, Dim length,
            std::string_view what) {
  const Dims token = {x.dim(0), heads, x.dim(2) / heads};
  const auto zeros = [&](Dim slots) { return filled(x.builder(), x.dtype(), join({slots}, token), 0); };
  if (past) {
    require_rank(*past, 4, what);
    require_shape(*past, {token[0], token[1], past->dim(2), token[2]}, what);
  }
  Term cache = past ? move_axis(*past, 2, 0) : zeros(length);
  if (cache.dim(0) != length && cache.dim(0) < length)
    cache = reshape(concat({cache, zeros(length - cache.dim(0))}, 0), join({length}, token));
  const Term rows = merge_axes(positions * x.dim(0) + unsqueeze(iota(x.builder(), x.dim(0)), 1), 0, 2);
  const Term before = reshape(cache, {cache.dim(0) * x.dim(0), x.dim(2)});
  const Term written = emit(Scatter{}, {before, rows, merge_axes(x, 0, 2)});
  return move_axis(reshape(written, cache.dims()), 0, 2);
}

/// Returns GroupQueryAttention's queries, keys and values, each as [batch, length, heads * size]. The queries
/// and keys have been through turn(x, its heads).
Terms projections(const Call& call, Dim heads, Dim kv_heads, const std::function<Term(Term, Dim)>& turn) {
  const Term query = call.input(0);
  const std::optional<Term> key = call.optional_input(1);
  const std::optional<Term> value = call.optional_input(2);
  if (key.has_value() != value.has_value()) refuse("the key and the value must be given together");
  const Dim size = divide_evenly(query.dim(2), key ? heads : heads + kv_heads * 2, "hidden size");
  if (key && value) {
    require_shape(*key, join(query.dims(0, 2), {kv_heads * size}), "the key");
    require_shape(*value, key->dims(), "the value");
    return {turn(query, heads), turn(*key, kv_heads), *value};
  }
  // Queries and keys that lie side by side are turned by one kernel.
  const Terms parts = split_into(query, 2, {(heads + kv_heads) * size, kv_heads * size});
  const Terms turned = split_into(turn(parts[0], heads + kv_heads), 2, {heads * size, kv_heads * size});
  return {turned[0], turned[1], parts[1]};
}

/// Returns where the new tokens go, as [batch, length]. seqlens_k is the place of each sequence's last token,
/// and a first prompt that is shorter than `length` is padded at its end.
Term new_positions(const Call& call, Dim batch, Dim length, Dim total) {
  const Term given = cast(call.input(5), DType::int64);
  if (!coincide(product(given.dims()), batch)) require_shape(given, {batch}, "seqlens_k");
  // A negative place does not count from the end. It is checked against a size of 0, so the run fails.
  const Term last = map(Function::wrap_index, {given, cast(less_equal(0, given), DType::int64) * total});
  return max(reshape(last, {batch, 1}) - (length - 1), 0) + iota(call.builder(), length);
}

/// Returns the keys up to each query's own, from the start of its window on.
KeyRange causal_range(const Call& call, Term positions) {
  const int64_t window = call.integer("local_window_size", -1);
  if (window == 0 || window < -1)
    refuse("local_window_size must be -1, for no limit, or 1 or more, not {}", window);
  const Term end = reshape(positions + 1, {positions.dim(0), 1, positions.dim(1), 1});
  return {window > 0 ? std::optional(end - Dim(window)) : std::nullopt, end};
}

/// Applies do_rotary to the queries or keys `x` of the tokens at `positions`, of `total` in all.
Term turned_by_position(const Call& call, Term x, Dim heads, Term positions, Dim total) {
  if (!call.flag("do_rotary")) return x;
  const std::optional<Term> cos = call.optional_input(7);
  const std::optional<Term> sin = call.optional_input(8);
  if (!cos || !sin) refuse("do_rotary needs cos_cache and sin_cache");
  if (const std::optional<Term> given = call.optional_input(9)) {
    require_shape(*given, positions.dims(), "position_ids");
    // For a first prompt, ONNX Runtime reads only the first position.
    positions = total.size() == x.dim(1).size()
                    ? positions_from(pick(pick(*given, 0, 0), 0, 0), x.dim(0), x.dim(1))
                    : *given;
  }
  return rotated(x, heads, *cos, *sin, positions, call.flag("rotary_interleaved"));
}

Terms group_query_attention(const Call& call) {
  for (const char* name : {"qk_output", "sliding_window_cache", "kv_cache_bit_width"})
    require_default(call, name);
  for (const char* name : {"k_quant_type", "v_quant_type"}) call.choice(name, {"NONE"});
  require_default(call, "causal", 1);
  const Dim heads = count_of_heads(call);
  const Dim kv_heads = count_of_heads(call, "kv_num_heads");
  divide_evenly(heads, kv_heads, "number of query heads");
  require_rank(call.input(0), 3, "the query");
  const Dim batch = call.input(0).dim(0);
  const Dim length = call.input(0).dim(1);
  const Dim total = call.single("total_sequence_length");
  if (total < length)
    refuse("total_sequence_length is {}, but there are {} new tokens", total.size(), length.size());
  const Term positions = new_positions(call, batch, length, total);
  const Terms qkv = projections(call, heads, kv_heads, [&](Term x, Dim count) {
    return turned_by_position(call, x, count, positions, total);
  });

  if (call.optional_input(3).has_value() != call.optional_input(4).has_value())
    refuse("past_key and past_value must be given together");
  const Term keys = cached(call.optional_input(3), qkv[1], kv_heads, positions, total, "past_key");
  const Term values = cached(call.optional_input(4), qkv[2], kv_heads, positions, total, "past_value");

  // A 16-bit cache is widened only for the products, so that it can be updated in place.
  const Heads x{widen(by_heads(qkv[0], heads, "the query")), widen(slice_axis(keys, 2, 0, total)),
                widen(slice_axis(values, 2, 0, total))};
  Terms biases;
  if (const std::optional<Term> bias = call.optional_input(10)) {
    require_rank(*bias, 4, "attention_bias");
    biases.push_back(widen(*bias));
  }
  std::optional<Term> sinks = call.optional_input(11);
  if (sinks) {
    require_shape(*sinks, {heads}, "head_sink");
    sinks = align(widen(*sinks), 1, 4);
  } else if (call.integer("smooth_softmax") == 1) {
    sinks = filled(call.builder(), x.q.dtype(), {}, 0);
  }
  return {cast(attend(call, x, biases, causal_range(call, positions), sinks), call.main_type()), keys,
          values};
}

}  // namespace

Operators onnxruntime_attention_operators() {
  const auto optional = [](const char* name) { return matching(name).optional(); };
  constexpr DTypes reals = DTypes(DType::float16) | DType::float32;
  const AttributeRule heads = required("num_heads");
  // clang-format off
  return {
      {"com.microsoft.Attention", 1, float_types,
       {"input", "weights", optional("bias"), indices("mask_index").optional(), optional("past"),
        optional("attention_bias")},
       {heads, "qkv_hidden_sizes", "scale", "unidirectional", "mask_filter_value", "do_rotary",
        "rotary_embedding_dim", "past_present_share_buffer"}, attention, Work::product},
      {"com.microsoft.QAttention", 1, byte_types,
       {"input", typed("weight", byte_types), typed("bias", reals), typed("input_scale", reals),
        typed("weight_scale", reals), indices("mask_index").optional(), optional("input_zero_point"),
        typed("weight_zero_point", byte_types).optional(), typed("past", reals).optional()},
       {heads, "scale", "unidirectional", "mask_filter_value", "do_rotary", "past_present_share_buffer"},
       quantized_attention},
      {"com.microsoft.MultiHeadAttention", 1, float_types,
       {"query", "key", "value", optional("bias"), indices("key_padding_mask").optional(),
        optional("attention_bias"), optional("past_key"), optional("past_value")},
       {heads, "scale", "unidirectional", "mask_filter_value"}, multi_head_attention, Work::product},
      {"com.microsoft.GroupQueryAttention", 1, float_types,
       {"query", optional("key"), optional("value"), optional("past_key"), optional("past_value"),
        indices("seqlens_k"), indices("total_sequence_length"), optional("cos_cache"), optional("sin_cache"),
        indices("position_ids").optional(), optional("attention_bias"), optional("head_sink")},
       {heads, required("kv_num_heads"), "scale", "softcap", "local_window_size", "do_rotary",
        "rotary_interleaved", "smooth_softmax", "causal", "qk_output", "sliding_window_cache",
        "kv_cache_bit_width", "k_quant_type", "v_quant_type", "q_norm_epsilon", "k_norm_epsilon",
        "qk_norm_epsilon"}, group_query_attention},
      {"com.microsoft.RotaryEmbedding", 1, float_types, {"input", indices("position_ids"), "cos_cache", "sin_cache"},
       {"interleaved", "num_heads", "rotary_embedding_dim", "scale", "is_packed_batching"}, rotary_embedding},
  };
  // clang-format on
}

}  // namespace graphrun::ops
