from tests.agonalpha.web.runs import local_run, model_run, walked

__all__ = ["local_run", "model_run", "walked"]
