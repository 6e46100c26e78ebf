from .loading import Workflow as Workflow
from .loading import load_workflow as load_workflow
from .loading import workflow_schema as workflow_schema
