# The names that release 0.1 documents.
# A class's path under `fields` is not promised, nor is Predictor's: change it here when the class moves.
python:
  dcbm.Client: [url, model, token, timeout, retry_for]
  dcbm.DCBM: [features, concepts, classes, implicit_dim, components, hidden_dim, dropout, groups, reads]
  dcbm.compare: [dataset, methods, trials, seeds, backbone, keep_concepts, config, metric, seed, plain, retry_failed,
    address]
  dcbm.compare_importance: [first, second]
  dcbm.concept_importance: [model, test, classes, concepts, image, given, bank, head, dataset, phrases, phrase_model,
    embeddings, scores, class_names, concept_names, level, shuffles, rounds, sampler, neighbours, seed, ray, address,
    output]
  dcbm.delete_reviews: [model, ids]
  dcbm.evaluate: [model, split, dataset]
  dcbm.export_reviews: [model, output, images]
  dcbm.import_dataset: [tables, name, format, images, image_column, label_column, split_column, subject_column,
    concepts, metadata, ignore, categorical, class_concepts, label_map, split_files, val_share, test_share,
    split_seed, blank, unknown, encoding, sheet, skip_bad_rows, phrases, phrase_model, dry_run]
  dcbm.list_models: [name]
  dcbm.list_reviews: [model, conflicts]
  dcbm.load: [model]
  dcbm.merge_reviews: [model, dataset, dry_run]
  dcbm.predict_files: [model, images, output]
  dcbm.promote: [model, force, min_recall]
  dcbm.review_queue: [model, images, top, output, copy_to]
  dcbm.rollback: [name]
  dcbm.run: [tables, name, exit, force, host, port, token, allow_unauthenticated, address, on_step]
  dcbm.start_service: [host, port, token, address]
  dcbm.sweep: [dataset, config, trials, backbone, keep_concepts, name, seed, metric, seeds, folds, time_budget, plain,
    retry_failed, address, promote]
  dcbm.train: [dataset, name, backbone, keep_concepts, config, plain, promote]
  dcbm.write_report: [model, output, split, seeds, experiments, config, retry_failed, address]
  dcbm.serve.deployment.build: [args]
  dcbm.data.demo.write_demo: [folder, rows, seed, shortcut]
  dcbm.importance.samplers.Sampler: []
  dcbm.importance.evidence.curve_rounds: [rounds]
  dcbm.models.predictor.Predictor.predict: [image]
  dcbm.models.predictor.Predictor.predict_many: [images]
  dcbm.models.predictor.Predictor.intervene: [image, concepts]
  dcbm.models.predictor.Predictor.rectify: [image, label, concepts]
  dcbm.DCBM.loss: [outputs, labels, concepts, alpha, beta]
  dcbm.Client.delete_review: [id, model]
  dcbm.Client.describe: [model]
  dcbm.Client.intervene: [image, concepts, model]
  dcbm.Client.models: []
  dcbm.Client.predict: [image, model]
  dcbm.Client.predict_many: [images, model]
  dcbm.Client.ready: []
  dcbm.Client.rectify: [image, label, concepts, model]
  dcbm.Client.reviews: [model]
  dcbm.Client.save_review: [image, label, concepts, reviewer, case_id, version, id, model]
  dcbm.DCBMError: []
  dcbm.errors.StaleStateError: []
commands:
  demo: [--exit, --trials, --backbone, --host, --port, --token, --allow-unauthenticated]
  run: [--name, --exit, --config, --trials, --time-budget, --backbone, --keep-concepts, --metric, --seed,
    --balance-classes, --min-recall, --force, --host, --port, --token, --allow-unauthenticated, --address, --format,
    --images, --image-column, --label-column, --split-column, --subject-column, --concepts, --metadata, --ignore,
    --categorical, --class-concepts, --label-map, --split-file, --val-share, --test-share, --split-seed, --blank,
    --unknown, --encoding, --sheet, --phrases, --phrase-model, --skip-bad-rows]
  import: [--name, --dry-run, --format, --images, --image-column, --label-column, --split-column, --subject-column,
    --concepts, --metadata, --ignore, --categorical, --class-concepts, --label-map, --split-file, --val-share,
    --test-share, --split-seed, --blank, --unknown, --encoding, --sheet, --phrases, --phrase-model, --skip-bad-rows]
  train: [--name, --method, --backbone, --alpha, --beta, --epochs, --seed, --keep-concepts, --finetune, --refit,
    --balance-classes, --threshold-concepts, --min-recall, --plain, --config, --setting, --promote]
  sweep: [--config, --trials, --name, --method, --backbone, --keep-concepts, --metric, --seed, --seeds, --folds,
    --time-budget, --epochs, --finetune, --refit, --balance-classes, --threshold-concepts, --min-recall, --plain,
    --setting, --retry-failed, --address, --promote]
  clean: [--dry-run]
  evaluate: [--split, --dataset]
  compare: [--methods, --trials, --seeds, --backbone, --keep-concepts, --config, --metric, --seed, --epochs,
    --finetune, --balance-classes, --plain, --setting, --retry-failed, --address]
  report: [--output, -o, --split, --seeds, --experiments, --config, --retry-failed, --address]
  importance: [--test, --class, --image, --given, --head, --bank, --phrases, --phrase-model, --concepts, --dataset,
    --against, --level, --shuffles, --rounds, --sampler, --neighbours, --seed, --ray, --address, --output]
  predict: [--output]
  intervene: [--set]
  rectify: [--label, --set]
  models: []
  promote: [--force, --min-recall]
  rollback: []
  serve: [--host, --port, --token, --allow-unauthenticated, --min-replicas, --max-replicas, --cpus, --gpus, --threads,
    --target-requests, --upscale-delay-s, --downscale-delay-s, --max-batch-size, --max-queued-images, --max-body-mb,
    --access-log, --no-access-log, --address]
  queue: [--top, --output, --copy-to]
  feedback list: [--conflicts]
  feedback export: [--images, --no-images]
  feedback delete: []
  feedback merge: [--dataset, --dry-run]
routes:
  /v1/models/{name}/intervene: [post]
  /v1/models/{name}/predict: [post]
  /v1/models/{name}/rectify: [post]
  /v1/models/{name}/predict-batch: [post]
  /v1/models: [get]
  /v1/models/{name}: [get]
  /healthz: [get]
  /readyz: [get]
  /metrics: [get]
  /v1/models/{name}/reviews/{review_id}: [put, get, delete]
  /v1/models/{name}/reviews: [get]
  /v1/models/{name}/samples: [get]
  /v1/models/{name}/samples/{number}: [get]
  /v1/preview: [post]
fields:
  dcbm.method.core.config.TrainConfig: [method, seed, alpha, beta, correction_weight, correction_noise,
    correction_blend, correction_mistakes, label_smoothing, concept_smoothing, balance_classes, balance_concepts,
    components, implicit_dim, hidden_dim, dropout, threshold_concepts, signs, epochs, batch_size, optimizer,
    learning_rate, weight_decay, schedule, step_epochs, head_rate_factor, finetune, backbone_rate_factor,
    smallest_crop, refit, decoupler, intervention_values, rectifier, calibrate, min_recall]
  dcbm.options.serving.ServiceSettings: [workspace, models, token, cpus, gpus]
  dcbm.answers.Prediction: [model, version, label, probabilities, concepts, explicit_label, js, explained, unfamiliar,
    suggestion, state]
  dcbm.answers.Rectification: [model, version, label, suspects, reached]
  dcbm.evaluation.scores.Evaluation:
    [label_accuracy, balanced_accuracy, auroc, explicit_accuracy, concept_accuracy, attribute_accuracy, js,
    model, dataset, split, rows, concept_macro_f1, explained_share, unfamiliar_share, commonest,
    class_lookup_concept_accuracy, leakage, label_calibration, concept_calibration, classes, confusion_matrix,
    concepts, attributes, subjects, slices, intervention, rectification]
