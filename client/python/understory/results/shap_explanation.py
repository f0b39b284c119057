"""What to_shap returns. Importing this module needs shap."""

from typing import Any

import numpy as np
import shap


class Explanation(shap.Explanation):  # type: ignore[misc]
    """Gives an unordered column's categories places on an axis, once it is picked out by itself.

    Among the other columns its data is NaN, so that plots which colour by value leave it grey.
    """

    data: Any

    def __getitem__(self, item: Any) -> Any:
        part = super().__getitem__(item)
        labels = part.display_data
        is_column = isinstance(part.feature_names, str) and np.ndim(labels) == 1
        is_text = is_column and all(isinstance(each, str) and each for each in labels)
        if is_text and np.isnan(part.data).all():
            part.data = np.unique(labels, return_inverse=True)[1].astype(np.float64)
        return part
