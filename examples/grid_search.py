"""A scikit-learn search on DOTS. Kill it and run it again: only the unfinished fits are made."""

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import dots

grid = {"C": [0.1, 1, 10, 100], "gamma": [1e-4, 1e-3, 1e-2]}
search = GridSearchCV(SVC(random_state=0), grid)

dots.register_joblib()
with joblib.parallel_config(backend="dots", checkpoint=True):
    search.fit(*load_digits(return_X_y=True))

print(search.best_params_, f"{search.best_score_:.3f}")
