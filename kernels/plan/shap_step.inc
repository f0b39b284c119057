// The arithmetic of one split at one quadrature point; docs/concepts/algorithm.md derives it.
//
// V is a float on the GPU, and on the CPU a vector of rows or of points. Highway compiles a
// function for an instruction set only inside that set's namespace, so this file has no guard and
// no namespace: include it where MulAdd, Min and Max are declared, with SHAP_STEP defined.

// Returns 1 - share if the row goes light, -share if it goes heavy, and 0 if its way is 0.
template <typename V>
SHAP_STEP V Surprise(V way, V minus_share, V one_minus_share) {
  return Min(Max(way, minus_share), one_minus_share);
}

// Returns the chance of going light.
template <typename V>
SHAP_STEP V Chance(V share, V tau, V surprise) {
  return MulAdd(tau, surprise, share);
}

// On the way down: divides the chance of reaching the split between its children.
template <typename V>
SHAP_STEP void Descend(V reach, V chance, V& light, V& heavy) {
  light = reach * chance;
  heavy = reach - light;
}

// On the way up: returns the split's expected value, given its children's. It also adds to
// `slope`, which the caller multiplies by the surprise to get the player's contribution.
template <typename V>
SHAP_STEP V Ascend(V reach, V chance, V dtau, V light, V heavy, V& slope) {
  const V gap = light - heavy;
  slope = MulAdd(reach * gap, dtau, slope);
  return MulAdd(chance, gap, heavy);
}
