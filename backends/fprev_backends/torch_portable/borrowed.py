"""The operators that need no kernel of ours."""

_VIEWS = (
    "alias",
    "diagonal",
    "expand",
    "narrow",
    "permute",
    "squeeze",
    "unsqueeze",
    "view",
    "t",
    "transpose",
    "unbind",
)

#: PyTorch's kernel gives the same bits on any CPU. These are beside the operators that no block intercepts.
EXACT = (
    # They compare, count or choose.
    *("bucketize", "searchsorted", "count_nonzero", "isneginf", "isposinf", "signbit", "heaviside", "argsort"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "median", "nanmedian", "kthvalue", "mode"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "nonzero_static", "_cummax_helper", "_cummin_helper"),
    *("adaptive_max_pool3d", "hardshrink", "hardshrink_backward", "softshrink_backward"),
    # They move elements, or parts of them.
    *("complex", "_conj_physical", "conj_physical", "frac", "frexp", "nextafter", "max_unpool2d", "max_unpool3d"),
    *("_efficientzerotensor", "native_channel_shuffle", "_chunk_cat", "split_with_sizes_copy"),
    *(f"{view}_copy" for view in _VIEWS),
    # They multiply or divide each element, and add nothing.
    *("nll_loss_backward", "nll_loss2d_backward", "round"),
    *("_amp_update_scale", "_amp_foreach_non_finite_check_and_unscale"),
    # They draw whole numbers, or give no tensor.
    *("random", "randperm", "_assert_async", "_assert_tensor_metadata", "is_same_size", "_has_same_storage_numel"),
)

#: PyTorch's kernel only calls other operators, or moves elements.
MADE_OF_CALLS = (
    *("rand", "rand_like", "randn", "randn_like", "randint", "randint_like", "bernoulli", "multinomial"),
    *("native_dropout", "_safe_softmax", "logsumexp", "_grouped_mm", "celu", "dist", "_trilinear", "_euclidean_dist"),
    *("binary_cross_entropy_with_logits", "soft_margin_loss", "soft_margin_loss_backward", "block_diag", "allclose"),
    *("_native_batch_norm_legit_no_training", "diagonal_backward", "diagonal_scatter", "as_strided_scatter", "rot90"),
    *("masked_scatter_backward", "affine_grid_generator", "_unsafe_masked_index", "ldexp", "deg2rad", "rad2deg"),
    *("hann_window", "hamming_window", "blackman_window", "bartlett_window", "uniform", "exponential"),
    *("_embedding_bag_backward", "_pack_padded_sequence", "resize_as", "fill_diagonal", "tril_indices", "triu_indices"),
)
#: Likewise, by the start of their names.
FAMILIES_MADE_OF_CALLS = ("_foreach_", "prims.", "torch_nn._linear_cross_entropy", "transformers.grouped_mm_fallback")

#: PyTorch has a formula for each, in simpler operators, which it keeps for its compilers.
DECOMPOSED = (
    *("nll_loss_forward", "nll_loss2d_forward", "mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy"),
    *(f"{each}_backward" for each in ("mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy")),
    *("glu", "hardswish", "hardsigmoid", "softshrink", "_prelu_kernel", "logit", "logaddexp", "logaddexp2"),
    *(f"{each}_backward" for each in ("glu", "hardswish", "hardsigmoid", "_prelu_kernel", "logit", "elu")),
    *("leaky_relu_backward", "native_dropout_backward", "trace", "renorm", "linalg_cross", "_weight_norm_interface"),
    *("special_entr", "logspace", "cauchy", "log_normal", "geometric"),
)
#: The same, but there is none for the gradient, so the formula is run where autograd can follow it.
DECOMPOSED_FOR_AUTOGRAD = (
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d", "grid_sampler_2d"),
    *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    *("multi_margin_loss", "multilabel_margin_loss_forward"),
)

#: For an operator that is refused, by the start of its name.
ADVICE = {
    "_fused_": "Give the optimiser fused=False",
    "_fft_": "Make a spectrogram before the block, as a model's processor does",
    "linalg_": "If it only makes a first weight, do that before the block, and save the result",
}
